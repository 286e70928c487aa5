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
