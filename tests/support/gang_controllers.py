"""The pods that the controllers of JobSets, LeaderWorkerSets, MPIJobs and RayClusters make, with their webhooks."""

import copy
import hashlib

from tests.support.gangs import GROUP_KEY, JOB_KEY, JOB_SET_EXCLUSIVE, LWS_EXCLUSIVE, REQUIRED
from tests.support.objects import item


def waves_of(job):
    """The pods of one wave come in any order, and after those of the wave before."""
    spec = job["spec"]
    if job["kind"] == "MPIJob":
        return [list(_of_an_mpi_role(job, role)) for role in ("Worker", "Launcher")]
    if job["kind"] == "RayCluster":
        head = spec["headGroupSpec"] | {"groupName": "headgroup", "replicas": 1}
        return [list(_of_a_ray_group(job, group)) for group in (head, *spec["workerGroupSpecs"])]
    if key := _exclusive_key(job):
        return [[_kept_alone(leader, key) for leader, *_ in _groups(job)]]
    return [[member for group in _groups(job) for member in group]]


def followers_of(job, pods, nodes):
    """Where groups have domains to themselves, the others are made once their leader is placed, and follow it."""
    key = _exclusive_key(job)
    placed = {it["metadata"]["name"]: it["spec"].get("nodeName") for it in pods}
    for leader, *followers in _groups(job) if key else ():
        on = [it for it in nodes if it["metadata"]["name"] == placed[leader["metadata"]["name"]]]
        for follower in followers if on else ():
            follower["spec"]["nodeSelector"][key] = on[0]["metadata"]["labels"][key]
            yield follower


def _exclusive_key(job):
    annotations = job["metadata"].get("annotations", {})
    return annotations.get(JOB_SET_EXCLUSIVE) or annotations.get(LWS_EXCLUSIVE)


def _pod(job, name, template, labels):
    meta = {"labels": labels | template.get("metadata", {}).get("labels", {})}
    return item("Pod", name, job["metadata"]["namespace"], meta=meta, spec=copy.deepcopy(template["spec"]))


def _hashed(job, name):
    return hashlib.sha1(f"{job['metadata']['namespace']}/{name}".encode()).hexdigest()


def _groups(job):
    spec = job["spec"]
    for replicated in spec.get("replicatedJobs", ()):
        inner = replicated["template"]["spec"]
        for number in range(replicated.get("replicas", 1)):
            name = f"train-{replicated['name']}-{number}"
            labels = {"job-name": name, JOB_KEY: _hashed(job, name), "jobset.sigs.k8s.io/job-index": str(number)}
            yield [_pod(job, f"{name}-{index}", inner["template"], labels) for index in range(inner["parallelism"])]
    if templates := spec.get("leaderWorkerTemplate"):
        own = [templates["leaderTemplate"], *[templates["workerTemplate"]] * (templates["size"] - 1)]
        for name in (f"train-{number}" for number in range(spec["replicas"])):
            yield [_pod(job, f"{name}-{index}", it, {GROUP_KEY: _hashed(job, name)}) for index, it in enumerate(own)]


def _kept_alone(leader, key):
    labels = leader["metadata"]["labels"]
    label, whose = (JOB_KEY, {"namespaceSelector": {}}) if JOB_KEY in labels else (GROUP_KEY, {})
    own = {"key": label, "operator": "In", "values": [labels[label]]}
    others = [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}]
    leader["spec"]["affinity"] = {
        field: {REQUIRED: [{"labelSelector": {"matchExpressions": selector}, "topologyKey": key, **whose}]}
        for field, selector in (("podAffinity", [own]), ("podAntiAffinity", others))
    }
    return leader


def _of_an_mpi_role(job, role):
    spec = job["spec"]["mpiReplicaSpecs"][role]
    labels = {"operator-name": "mpi-operator", "job-name": "train", "job-role": role.lower()}
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    return (_pod(job, f"{role.lower()}-{index}", spec["template"], labels) for index in range(spec["replicas"]))


def _of_a_ray_group(job, group):
    name = group["groupName"]
    node_type = "head" if name == "headgroup" else "worker"
    labels = {"ray.io/cluster": "train", "ray.io/group": name, "ray.io/node-type": node_type}
    return (_pod(job, f"{name}-{index}", group["template"], labels) for index in range(group["replicas"]))
