// Draws a modal view, and gathers its inputs as Slack's `state.values`.

import { element, menu } from "./blocks.js";

const INPUTS = {
  static_select: menu,
  plain_text_input: ({ max_length = 3000, initial_value = "" }) =>
    Object.assign(element("input", "control"), { maxLength: max_length, value: initial_value }),
  number_input: ({ min_value = "", max_value = "", initial_value = "", is_decimal_allowed }) =>
    Object.assign(element("input", "control"), {
      type: "number", min: min_value, max: max_value, step: is_decimal_allowed ? "any" : "1", value: initial_value,
    }),
};

function field(block) {
  const id = `field-${block.block_id}`;
  const input = Object.assign(INPUTS[block.element.type](block.element), { id, required: !block.optional });
  const label = element("label", "", element("b", "", block.label.text), block.optional && element("small", "", " (optional)"));
  label.htmlFor = id;
  const error = Object.assign(element("div", "error"), { role: "alert" });
  return { block, input, error, node: element("div", "field", label, input, error) };
}

function entry({ block, input }) {
  const { type, action_id } = block.element;
  const value = input.value || null;
  const state = type === "static_select" ? { selected_option: value && { value } } : { value };
  return [block.block_id, { [action_id]: { type, ...state } }];
}

// `submit` takes the values, and gives back the errors by block.
export function drawModal(view, submit, cancel) {
  const fields = view.blocks.map(field);
  const close = Object.assign(element("button", "control", view.close?.text ?? "Cancel"), { type: "button", onclick: cancel });
  const form = element(
    "form", "",
    element("h2", "", view.title.text),
    element("div", "fields", ...fields.map(({ node }) => node)),
    element("footer", "", close, element("button", "control primary", view.submit.text)),
  );
  form.noValidate = true; // Slack checks bounds and required fields itself, and shows that as it does the app's errors
  form.onsubmit = async (event) => {
    event.preventDefault();
    const errors = form.checkValidity() ? await submit(Object.fromEntries(fields.map(entry))) : {};
    for (const { block, input, error } of fields) {
      error.textContent = input.validationMessage || (errors[block.block_id] ?? "");
      input.ariaInvalid = Boolean(error.textContent);
    }
    fields.find(({ error }) => error.textContent)?.input.focus();
  };
  return form;
}
