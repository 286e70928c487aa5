// A box to write in. It takes several lines, and one attached file.

const LONGEST_MESSAGE = 40_000; // as in Slack

async function upload(file) {
  const { id } = await (await fetch("/uploads", { method: "POST", body: file })).json();
  return { id, name: file.name, type: file.type };
}

// `say` takes the text and the uploaded file, and gives back the server's response.
export function setUpComposer(form, say) {
  const [box, picker, chip, error] = ["textarea", "[type=file]", ".file", ".error"].map((it) => form.querySelector(it));
  let attached = null;

  function write(text) {
    box.value = text;
    onEdit();
  }

  function onEdit() {
    error.textContent = "";
    box.classList.toggle("lines", box.value.includes("\n"));
    box.style.height = "";
    if (box.value) box.style.height = `${box.scrollHeight}px`;
  }

  function attach(file) {
    attached = file;
    chip.hidden = !file;
    chip.textContent = file ? `📎 ${file.name} ✕` : "";
    picker.value = ""; // or choosing the same file again would be no change
  }

  function takeFile(event, { files }) {
    if (!files.length) return;
    event.preventDefault();
    attach(files[0]);
  }

  async function refusalOf(text, file) {
    if (text.length > LONGEST_MESSAGE) return "That is too long for a Slack message. Attach it as a file.";
    try {
      const response = await say(text, file && await upload(file));
      return response.ok ? "" : await response.text();
    } catch {
      return file ? `${file.name} couldn't be sent. Attach it again.` : "That couldn't be sent.";
    }
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    const [text, file] = [box.value, attached];
    if (!text.trim() && !file) return;
    write("");
    attach(null);
    const refusal = await refusalOf(text, file);
    if (!refusal) return;
    write(box.value || text);
    attach(attached ?? file);
    error.textContent = refusal;
  };
  box.onkeydown = (event) => {
    // In a Chinese input method, Enter picks a word. Safari tells that only by the key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    form.requestSubmit();
  };
  box.oninput = onEdit;
  form.ondragover = (event) => event.preventDefault();
  form.ondrop = (event) => takeFile(event, event.dataTransfer);
  form.querySelector(".attach").onclick = () => picker.click();
  picker.onchange = () => {
    attach(picker.files[0]);
    box.focus();
  };
  chip.onclick = () => attach(null);
  return { write, attach };
}
