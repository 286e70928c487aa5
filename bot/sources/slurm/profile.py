"""What Slurm does."""

from bot.model import Profile
from bot.sources.slurm.snippet import sbatch, update
from bot.sources.slurm.submission import submitted

PROFILE = Profile(
    gates=("default partition", "licences"),
    backfills=True,
    starts_jobs_whole=True,
    has_partitions=True,
    victims="by qos or partition",
    drain="waits",
    team="account",
    plain_kind="job",
    file_format="sbatch",
    snippet=sbatch,
    as_submitted=submitted,
    update=update,
)
