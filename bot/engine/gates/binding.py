"""The volume that a claim has or would get, and so the nodes that could use it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bot.errors import near_names
from bot.model import Requirement, Unjudged
from bot.model.selectors import satisfies
from bot.model.text import clip
from bot.model.volumes import (
    ANYWHERE,
    HOSTNAME,
    Choices,
    Mount,
    Problem,
    Storage,
    StorageClass,
    StorageLimit,
    Tie,
    Volume,
    VolumeClaim,
    VolumeProblem,
    both,
)

_MOST_VALUES_NAMED = 4


class Binding(NamedTuple):
    modes: tuple[str, ...] = ()  # none where we know of no volume
    tie: Tie | None = None
    doubt: Unjudged | None = None
    stopped_by: VolumeProblem | None = None
    driver: str = ""
    is_counted: bool = True  # by the scheduler, among those that its driver attaches to a node


def _unreadable(kind: str) -> Binding:
    return Binding(doubt=Unjudged("unreadable", kind, about="kind"))


class Binder:
    """For the claims of one job, which may compete for the same free volumes."""

    def __init__(self, storage: Storage, heeds_quotas: bool) -> None:
        self._limits = storage.limits if heeds_quotas else ()
        self._charged: Counter[StorageLimit] = Counter()
        self._storage = storage
        self._taken: set[str] = set()
        self._maybe_taken: set[str] = set()  # it depends on the node

    def bind(self, mount: Mount, members: int) -> Binding:
        """So many members use the claim, or each have one like it."""
        claims = self._storage.claims
        is_ephemeral = mount.is_per_member and mount.first_ordinal is None
        if claims is None and not is_ephemeral and not self._stands_alone(mount):
            return _unreadable("persistentvolumeclaims")
        existing = None if is_ephemeral and members > 1 else (claims or {}).get(mount.key)
        claim = existing or mount.new
        if claim is None:
            return self._missing(mount)
        if claim.is_deleted:
            return self._stopped(mount, "deleted")
        if not claim.is_bound:
            return self._unbound(mount, claim, members, is_new=existing is None)
        if self._storage.volumes is None:
            return _unreadable("persistentvolumes")
        volume = self._storage.volumes.get(claim.volume)
        return self._bound_to(mount, claim, [volume]) if volume else self._stopped(mount, "lost")

    def problem(self, mount: Mount, problem: Problem, name: str = "", choices: Choices = ()) -> VolumeProblem:
        requirement = choices[0][-1] if choices and choices[0] else None
        if requirement and len(requirement.values) > _MOST_VALUES_NAMED:
            requirement = None
        return VolumeProblem(problem, self._shown(mount.claim), clip(name, 80), requirement)

    def _stands_alone(self, mount: Mount) -> bool:
        """A file that brings its own storage needs none in saved files, which need no quotas either."""
        return bool(mount.new_volumes or mount.new_classes) and not self._storage.is_withheld

    def _shown(self, claim: str) -> str:
        return clip(self._storage.shown(claim), 80)

    def _stopped(self, mount: Mount, problem: Problem, name: str = "") -> Binding:
        return Binding(stopped_by=self.problem(mount, problem, name))

    def _missing(self, mount: Mount) -> Binding:
        names = self._storage.claim_names.get(mount.team, ())
        near = tuple(map(self._shown, near_names(mount.claim, names)))
        return Binding(stopped_by=VolumeProblem("missing", self._shown(mount.claim), near=near))

    def _tie(self, mount: Mount, problem: Problem, choices: Choices) -> Tie | None:
        return None if () in choices else Tie(self.problem(mount, problem, choices=choices), choices)

    def _bound_to(self, mount: Mount, claim: VolumeClaim, any_of: Sequence[Volume]) -> Binding:
        places = dict.fromkeys(both(volume.affinity, volume.zones) for volume in any_of)
        modes = claim.modes if "ReadWriteOncePod" in claim.modes else any_of[0].modes
        doubt = Unjudged("volume", self._shown(mount.claim), about="zone") if len(places) > 1 else None
        return Binding(modes, self._tie(mount, "out_of_reach", _either(places)), doubt, driver=any_of[0].driver)

    def _unbound(self, mount: Mount, claim: VolumeClaim, members: int, is_new: bool) -> Binding:
        storage = self._storage
        stands_alone = self._stands_alone(mount)
        lacks_classes = storage.classes is None and claim.storage_class != ""
        if lacks_classes and not stands_alone:
            return _unreadable("storageclasses")
        classes = {it.name: it for it in mount.new_classes} | dict(storage.classes or {})
        class_name = _default_of(classes.values()) if claim.storage_class is None else claim.storage_class
        its_class = None if claim.volume else classes.get(class_name)  # a claim that names its volume takes no other
        maker = its_class if its_class and its_class.makes_volumes and not claim.selector else None
        free = self._free_for(mount, claim, class_name)
        needed = members if mount.is_per_member else 1
        waits_for_a_pod = its_class and its_class.waits_for_a_pod and not (free and free[0].kept_for)

        if is_new and (quota := self._refusing_quota(mount, claim, class_name, needed)):
            return self._stopped(mount, "over_quota", quota)
        goes_anywhere = maker and waits_for_a_pod and maker.topologies == ANYWHERE
        has_no_volume = len(free) < needed and not maker
        if storage.volumes is None and not goes_anywhere and (has_no_volume or not stands_alone):
            return _unreadable("persistentvolumes")
        if has_no_volume:
            if lacks_classes:
                return _unreadable("storageclasses")
            if class_name and class_name not in classes and not claim.volume:
                return self._stopped(mount, "no_class", class_name)
            return self._stopped(mount, "too_few_volumes" if free else "no_volume", class_name)
        if waits_for_a_pod:
            driver = maker.driver if maker else free[0].driver
            return self._beside_its_pod(mount, claim, free, maker, members)._replace(
                driver=driver, is_counted=bool(maker)
            )
        if len(free) >= needed:
            self._taken.update(volume.name for volume in free[:needed])
            return self._bound_to(mount, claim, [it for it in free if _fit(it) <= _fit(free[needed - 1])])
        if not is_new and not storage.is_at_rest:  # its volume should be there by now
            return Binding(tie=Tie(self.problem(mount, "unbound"), ()))
        assert maker
        return self._made_at_once(mount, claim, maker)

    def _refusing_quota(self, mount: Mount, claim: VolumeClaim, class_name: str, claims: int) -> str | None:
        for limit in self._limits:
            if limit.team == mount.team and limit.storage_class in (None, class_name):
                self._charged[limit] += claims * (claim.size if limit.counts == "bytes" else 1)
                if self._charged[limit] > limit.left:
                    return limit.quota
        return None

    def _free_for(self, mount: Mount, claim: VolumeClaim, class_name: str) -> list[Volume]:
        """The closest fit comes first. A volume that is kept for the claim is its only choice."""
        own = [it for it in mount.new_volumes if it.name not in (self._storage.volumes or ())]
        suitable = []
        for volume in (*self._storage.free_volumes, *own):
            if volume.size < claim.size or volume.is_block != claim.is_block or volume.name in self._taken:
                continue
            if claim.volume not in ("", volume.name) or not set(claim.modes).issubset(volume.modes):
                continue
            if volume.kept_for == mount.key:
                return [volume]
            is_selected = claim.volume or satisfies(dict(volume.labels), claim.selector)
            if not volume.kept_for and volume.storage_class == class_name and is_selected:
                suitable.append(volume)
        return sorted(suitable, key=_fit)

    def _made_at_once(self, mount: Mount, claim: VolumeClaim, maker: StorageClass) -> Binding:
        """Its provisioner chooses the place, and knows nothing of the pod."""
        has_a_choice = len(maker.topologies) > 1 or any(len(it.values) > 1 for it in maker.topologies[0])
        is_scattered = maker.topologies == ANYWHERE and maker.name in self._storage.scattered_classes
        doubt = Unjudged("volume", self._shown(mount.claim), about="zone") if has_a_choice or is_scattered else None
        return Binding(claim.modes, self._tie(mount, "not_offered", maker.topologies), doubt, driver=maker.driver)

    def _beside_its_pod(
        self, mount: Mount, claim: VolumeClaim, free: Sequence[Volume], maker: StorageClass | None, members: int
    ) -> Binding:
        """The scheduler takes a free volume that the node can reach, or else has one made there."""
        if maker and self._storage.rooms is None:
            return _unreadable("csistoragecapacities")
        made = self._where_it_can_be_made(claim, maker) if maker else ()
        if claim.selected_node:
            there = both(made, ((Requirement("metadata.name", "In", (claim.selected_node,)),),))
            return Binding(claim.modes, self._tie(mount, "out_of_reach", there))
        if () in made:
            return Binding(claim.modes)

        by_place: dict[Choices, list[Volume]] = defaultdict(list)
        for volume in free:
            by_place[volume.affinity].append(volume)
        needed = members if mount.is_per_member else 1
        is_unsure = any(volume.name in self._maybe_taken for volume in free)
        if len(by_place) == 1:
            self._taken.update(volume.name for volume in free[:needed])
        else:
            self._maybe_taken.update(volume.name for volume in free)

        seats: set[tuple[str, int]] = set()
        places = [made] if made else []
        for place, volumes in by_place.items():
            if needed > 1 and (host := _only_host(place)):
                seats.update((host, number) for number in range(len(volumes)))
            else:
                places.append(place)
                is_unsure |= len(volumes) < needed
        # The first member's node decides which volume they all get.
        is_unsure |= members > needed and bool(by_place) and len(places) > 1
        choices = _either(places)
        tie = Tie(self.problem(mount, "not_offered", choices=choices), choices, frozenset(seats))
        return Binding(claim.modes, None if () in choices else tie, Unjudged("volumes") if is_unsure else None)

    def _where_it_can_be_made(self, claim: VolumeClaim, maker: StorageClass) -> Choices:
        rooms = [room for room in self._storage.rooms or () if room.storage_class == maker.name]
        if not rooms:  # its driver doesn't say
            return maker.topologies
        return both(maker.topologies, _either((room.nodes,) for room in rooms if room.largest >= claim.size))


def _only_host(choices: Choices) -> str | None:
    match choices:
        case [[Requirement(key=key, operator="In", values=[host])]] if key == HOSTNAME:
            return host
    return None


def _fit(volume: Volume) -> tuple[int, int]:
    return len(volume.modes), volume.size


def _default_of(classes: Iterable[StorageClass]) -> str:
    defaults = [(-it.default_since, it.name) for it in classes if it.default_since is not None]
    return min(defaults)[1] if defaults else ""


def _either(places: Iterable[Choices]) -> Choices:
    """Choices that each name values of one label become one, since there may be one for every node."""
    values: dict[str, list[str]] = defaultdict(list)
    others = []
    for place in places:
        for choice in place:
            if len(choice) == 1 and choice[0].operator == "In":
                values[choice[0].key] += choice[0].values
            else:
                others.append(choice)
    merged = [(Requirement(key, "In", tuple(dict.fromkeys(its_values))),) for key, its_values in values.items()]
    return (*merged, *others)
