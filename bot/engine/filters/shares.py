"""The fit arithmetic for parts of cards: slots say nothing, so each card's memory and cores are counted."""

import bisect
from collections.abc import Sequence

from msgspec.structs import replace

from bot.model import Card, Pool, Shape, Share, Unjudged


def with_room_for_shares(pool: Pool, shape: Shape) -> Pool:
    """The pool as this shape sees it: `vacant` is how many of its shares the cards have room for."""
    cards = list(pool.cards)
    share = shape.share_on(pool)
    if pool.kind == "whole":  # it lists only the cards that are split already
        if not pool.memory_mib:
            return replace(pool, unjudged=Unjudged("gpu_memory")) if share.memory_mib else pool
        cards += [Card(pool.memory_mib)] * pool.vacant
    room = _usable([_shares_left(card, share) for card in cards], shape.gpus)
    return replace(pool, vacant=room, free=room if pool.free or pool.kind == "whole" else 0)


def _shares_left(card: Card, share: Share) -> int:
    wants_it_alone = share.cores == 100
    if not card.healthy or card.cores_held >= 100 or (wants_it_alone and card.sharers):
        return 0
    limits = [card.memory_mib_free // share.memory_on(card)]
    if share.cores:
        limits.append((100 - card.cores_held) // share.cores)
    if card.slots is not None:
        limits.append(card.slots - card.sharers)
    return max(0, min(limits))


def _usable(shares_by_card: Sequence[int], per_member: int) -> int:
    """A member's shares must each be on a card of their own."""

    def is_too_many(members: int) -> bool:
        return sum(min(members, shares) for shares in shares_by_card) < members * per_member

    members = bisect.bisect_left(range(1, sum(shares_by_card) // per_member + 1), True, key=is_too_many)
    if members:
        return members * per_member
    return sum(shares > 0 for shares in shares_by_card)  # the cards that have any room, which are too few
