"""A manifest that is still a template."""

from pathlib import Path

import pytest

from tests.support.objects import item, node

JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: NAME
  namespace: SPACE
  labels: LABELS
spec:
  parallelism: PODS
  template:
    spec:
      restartPolicy: Never
      hostNetwork: HOST
      nodeSelector: SELECTOR
      volumes:
        - name: data
          VOLUME
      containers:
        - name: main
          image: IMAGE
          args: ARGS
          env: VARIABLES
          ports: [{containerPort: PORT}]
          resources:
            limits:
              RESOURCE: COUNT
"""
FILLED = {"NAME": "train", "SPACE": "nlp", "LABELS": "{}", "PODS": "2", "HOST": "false", "SELECTOR": "{}"}
FILLED |= {"VOLUME": "emptyDir: {}", "IMAGE": "train", "ARGS": "[]", "VARIABLES": "[]", "PORT": "80"}
FILLED |= {"RESOURCE": "nvidia.com/gpu", "COUNT": "4"}
FORMS = ["${X}", "$X", "$(X)", "<your-x>", "{{ x }}", "${X:-1}", "__X__"]


@pytest.fixture
def free(ask):
    def run(before="", words="", **fields):
        text = JOB
        for field, value in (FILLED | fields).items():
            text = text.replace(field, value)
        Path("job.yaml").write_text(before + text)
        return ask([node("a"), item("Namespace", "nlp")], f"free {words} -f job.yaml --width 300")

    return run


@pytest.mark.parametrize("form", FORMS)
def test_it_is_judged_where_none_matters(free, form):
    whole = dict.fromkeys(("NAME", "IMAGE", "ARGS", "VARIABLES", "LABELS", "PORT"), form)
    within = {"NAME": f"train-{form}", "IMAGE": f"{form}/train:{form}", "ARGS": f"[--lr, {form}]"}
    within |= {"LABELS": f"{{team: {form} }}", "VOLUME": f"hostPath: {{path: {form} }}"}
    for fields in (whole, within):
        assert "2 pods with 4 GPUs each fit now" in free(**fields).out


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("field", "text", "place"),
    [
        ("PODS", "%s", "parallelism"),
        ("COUNT", "%s", "containers[main].resources.limits.nvidia.com/gpu"),
        ("RESOURCE", "%s", "containers[main].resources.limits"),
        ("SELECTOR", "{pool: %s }", "nodeSelector.pool"),
        ("SELECTOR", "%s", "nodeSelector"),
        ("SPACE", "%s", "metadata.namespace"),
        ("LABELS", "{kueue.x-k8s.io/queue-name: %s }", "metadata.labels.kueue.x-k8s.io/queue-name"),
        ("VOLUME", "persistentVolumeClaim: {claimName: %s }", "volumes[data].persistentVolumeClaim.claimName"),
    ],
)
def test_one_that_matters_is_named(free, form, field, text, place):
    assert f"fill in {place}, which is still " in free(**{field: text % form}).err


def test_a_port_matters_on_the_host_s_network(free):
    assert "containerPort, which is still $P" in free(HOST="true", PORT="$P").err


def test_a_typed_namespace_stands_for_the_file_s(free):
    assert "fit now" in free(words="ns=nlp", SPACE="${NS}").out


def test_a_name_that_the_file_defines_needs_no_filling_in(free):
    claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: $J-data}}"
    assert not free("---\n" + claim + "\n---\n", VOLUME="persistentVolumeClaim: {claimName: $J-data}").err


def test_helm_and_jinja_are_told_apart_from_text_that_only_holds_braces(free):
    assert "a Helm template (line 19); fill it in with `helm template`" in free(IMAGE='"{{ .Values.image }}"').err
    assert "it is a template (line 1); fill it in" in free("{% for seed in seeds %}\n").err
    chat = "kind: ConfigMap\ndata:\n  chat: |\n    {% for m in messages %}\n    {{ m }}\n    {% endfor %}\n---\n"
    assert "fit now" in free("# {{ .Values.image }}\n" + chat).out


def test_a_file_with_no_gpus_is_told_so(free):
    assert "job.yaml: it asks for no GPUs" in free(RESOURCE="cpu").err
