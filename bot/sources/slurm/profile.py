"""What Slurm does."""

from bot.model import Profile
from bot.sources.slurm.snippet import sbatch, update

PROFILE = Profile(
    gates=("default partition", "licences"),
    backfills=True,
    has_partitions=True,
    victims="by qos or partition",
    drain="waits",
    team="account",
    plain_kind="job",
    file_format="sbatch",
    snippet=sbatch,
    update=update,
)
