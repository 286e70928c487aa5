"""Random small clusters, and random jobs of several members for them."""

from tests.support.objects import H100, container, item, node, pod

HOST, REQUIRED = "kubernetes.io/hostname", "requiredDuringSchedulingIgnoredDuringExecution"


def term(key, **labels):
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": key}


def near(key, **labels):
    return {"podAffinity": {REQUIRED: [term(key, **labels)]}}


def apart(key, **labels):
    return {"podAntiAffinity": {REQUIRED: [term(key, **labels)]}}


def spread(key, skew=1, **labels):
    return term(key, **labels) | {"maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"}


def random_cell(dice, cell):
    """Nodes with the label cell=CELL, and some pods on them in the namespace of that name."""
    items = []
    for letter in "abcdef"[: dice.randint(3, 6)]:
        name, gpus = f"{cell}-{letter}", dice.choice([8, 8, 8, 4, 0])
        labels = {"cell": cell, HOST: name, "block": f"{cell}-{dice.choice('xy')}"}
        labels |= {"zone": f"{cell}-{dice.choice('pqr')}"} if dice.random() < 0.9 else {}
        items.append(node(name, gpus or {}, labels | (H100 if gpus else {}), cpu=dice.choice([8, 32, 32])))
        if dice.random() < 0.4:
            meta = {"labels": {"app": dice.choice(["db", "db", "web", "job"])}}
            spec = {"affinity": apart(dice.choice([HOST, "zone"]), app="job")} if dice.random() < 0.15 else {}
            items.append(pod(f"{cell}/on-{letter}", name, gpus and dice.choice([0, 1, 4]), 2, meta=meta, **spec))
    return items


def random_rules(dice, role):
    whom = dice.choice([{"app": "job"}, {"app": "job"}, {"role": role}])
    affinity = dice.choice(
        [
            {},
            {},
            near("block", **whom),
            near("block", **whom) | apart(HOST, **whom),
            near("zone", app="db"),
            near("block", role="first"),
            apart(HOST, **whom),
            apart("zone", **whom),
            apart(HOST, app="db"),
        ]
    )
    zones, hosts = spread("zone", dice.randint(1, 2), **whom), spread(HOST, **whom)
    spreads = dice.choice([[], [], [], [], [zones], [hosts], [zones | {"minDomains": 3}], [zones, hosts]])
    return {"affinity": affinity, "topologySpreadConstraints": spreads}


def random_gang(dice, cell):
    """A JobSet of two to seven pods."""
    sizes = [(dice.choice([1, 2, 4, 4, 8]), dice.randint(2, 4))]
    sizes += dice.choice(
        [[], [], [(0, 1)], [(sizes[0][0], 1)], [(dice.choice([1, 2, 4]), dice.randint(1, 2))], [(0, 1), (4, 2)]]
    )
    shared_rules = random_rules(dice, "first") if dice.random() < 0.5 else None
    jobs = []
    for role, (gpus, pods) in zip(("first", "second", "third"), sizes, strict=False):
        spec = {"containers": [container(gpus, dice.choice([2, 2, 6]), 1)], "nodeSelector": {"cell": cell}}
        template = {"metadata": {"labels": {"app": "job", "role": role}}}
        template["spec"] = spec | (shared_rules or random_rules(dice, role))
        jobs.append({"name": role, "template": {"spec": {"parallelism": pods, "template": template}}})
    return item("JobSet", "train", cell, version="jobset.x-k8s.io/v1alpha2", spec={"replicatedJobs": jobs})


JOB_KEY, GROUP_KEY = "jobset.sigs.k8s.io/job-key", "leaderworkerset.sigs.k8s.io/group-key"
JOB_SET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"


def any_with(label, key, **more):
    return {"labelSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]}, "topologyKey": key, **more}


def with_the_same(label, key):
    return {"labelSelector": {}, "matchLabelKeys": [label], "topologyKey": key}


def job_set(namespace, jobs, pods, template, exclusive=None):
    replicated = {"name": "w", "replicas": jobs, "template": {"spec": {"parallelism": pods, "template": template}}}
    meta = {"annotations": {JOB_SET_EXCLUSIVE: exclusive} if exclusive else {}}
    spec = {"replicatedJobs": [replicated]}
    return item("JobSet", "train", namespace, version="jobset.x-k8s.io/v1alpha2", meta=meta, spec=spec)


def leader_worker_set(namespace, groups, size, leader, worker, exclusive=None):
    meta = {"annotations": {LWS_EXCLUSIVE: exclusive} if exclusive else {}}
    templates = {"size": size, "leaderTemplate": leader, "workerTemplate": worker}
    spec = {"replicas": groups, "leaderWorkerTemplate": templates}
    return item("LeaderWorkerSet", "train", namespace, version="leaderworkerset.x-k8s.io/v1", meta=meta, spec=spec)


def mpi_job(namespace, launcher, workers, worker):
    roles = {"Launcher": {"replicas": 1, "template": launcher}, "Worker": {"replicas": workers, "template": worker}}
    return item("MPIJob", "train", namespace, version="kubeflow.org/v2beta1", spec={"mpiReplicaSpecs": roles})


def ray_cluster(namespace, head, *groups):
    """Each group is a number of pods, and their template."""
    specs = [{"groupName": f"g{n}", "replicas": pods, "template": it} for n, (pods, it) in enumerate(groups)]
    spec = {"headGroupSpec": {"template": head}, "workerGroupSpecs": specs}
    return item("RayCluster", "train", namespace, version="ray.io/v1", spec=spec)


def random_public_case(dice, cell):
    """A few nodes, and a job whose rules name its controller's labels. It needs a namespace called neighbours."""
    items = []
    for number in range(dice.choice([2, 4, 4, 6])):
        name = f"{cell}-{number}"
        labels = H100 | {"cell": cell, HOST: name, "block": f"{cell}-{number // 2}"}
        items.append(node(name, 8, labels, cpu=16, taints=["kept"] * (dice.random() < 0.08)))
        if dice.random() < 0.2:
            items.append(pod(f"neighbours/{name}", name, dice.choice([0, 0, 4]), meta={"labels": {"app": "db"}}))
    items.append(node(f"{cell}-plain", {}, {"cell": cell, HOST: f"{cell}-plain"}, cpu=8))

    def template(gpus, cpu, rules=None):
        return {"spec": {"containers": [container(gpus, cpu, 1)], "nodeSelector": {"cell": cell}, **(rules or {})}}

    gpus, cpu = dice.choice([(8, 15), (8, 8), (4, 4)])
    groups, size, exclusive = dice.randint(1, 3), dice.randint(2, 3), dice.choice([None, "block"])
    match dice.choice(["JobSet", "LeaderWorkerSet", "MPIJob", "RayCluster"]):
        case "JobSet":
            label = dice.choice([JOB_KEY, "job-name", "jobset.sigs.k8s.io/job-index"])
            rules = None if exclusive else _random_public_rules(dice, label)
            return items, job_set(cell, groups, size, template(gpus, cpu, rules), exclusive)
        case "LeaderWorkerSet":
            rules = None if exclusive else _random_public_rules(dice, GROUP_KEY)
            leader = template(dice.choice([0, gpus]), 1, rules)
            return items, leader_worker_set(cell, groups, size, leader, template(gpus, cpu, rules), exclusive)
        case "MPIJob":
            label = "training.kubeflow.org/" + dice.choice(["job-name", "job-role", "operator-name"])
            rules = dice.choice([None, _random_public_rules(dice, label)])
            return items, mpi_job(cell, template(0, 4, rules), dice.choice([2, 4]), template(gpus, cpu, rules))
    rules = dice.choice([None, _random_public_rules(dice, "ray.io/" + dice.choice(["group", "node-type", "cluster"]))])
    workers = [(groups, template(8, 8, rules)), (size, template(dice.choice([2, 4]), 2, rules))]
    return items, ray_cluster(cell, template(0, 2), *dice.sample(workers, 2))


def _random_public_rules(dice, label):
    tier = {"matchLabels": {"tier": dice.choice(["shared", "own"])}}
    whose = dice.choice([{"namespaces": ["neighbours"]}, {"namespaceSelector": tier}, {"namespaceSelector": {}}])
    policies = {key: dice.choice(["Honor", "Ignore"]) for key in ("nodeAffinityPolicy", "nodeTaintsPolicy")}
    evenly = any_with(label, "block", maxSkew=1, whenUnsatisfiable="DoNotSchedule", **policies)
    affinity = dice.choice(
        [
            {"podAffinity": {REQUIRED: [with_the_same(label, "block")]}},
            {"podAntiAffinity": {REQUIRED: [with_the_same(label, HOST)]}},
            {"podAntiAffinity": {REQUIRED: [any_with(label, dice.choice([HOST, "block"]), mismatchLabelKeys=[label])]}},
            {"podAntiAffinity": {REQUIRED: [term("block", app="db") | whose]}},
            None,
        ]
    )
    return {"affinity": affinity} if affinity else {"topologySpreadConstraints": [evenly]}
