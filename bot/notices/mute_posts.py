"""Nobody silences a channel without its knowing: each mute is said once, where its notices would have gone."""

from collections.abc import Iterable, Iterator

from bot.config import Cluster, Notices
from bot.languages import tr
from bot.model.mutes import Mute
from bot.notices.announcing import channel_for
from bot.notices.posts import Post
from bot.questions.verbs.mute import mute_name, mute_terms
from bot.wording.document import Action, Document, Note, tr_spans


def mute_posts(mutes: Iterable[Mute], clusters: Iterable[Cluster], notices: Notices) -> Iterator[Post]:
    by_name = {cluster.name: cluster for cluster in clusters}
    for mute in mutes:
        cluster = by_name.get(mute.cluster)
        if cluster is None or mute.message is None:
            continue
        channels = dict.fromkeys(channel_for(cluster, kind, notices) for kind in mute.kinds)
        for channel in filter(None, channels):
            yield Post(f"{mute.message}/{channel}", channel, _message(mute, cluster))


def _message(mute: Mute, cluster: Cluster) -> Document:
    # Translators: {terms} is "until {time}, by {person}".
    said = tr_spans("Notices about {names} are muted {terms}.", names=mute_name(mute), terms=mute_terms(mute))
    details = Action(tr("Details"), f"mute cluster={cluster.name}")
    return Document(["🔕 ", said], [Note(cluster.name)], [details])
