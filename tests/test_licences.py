"""No runtime dependency, direct or not, is under the GPL."""

import re
from importlib import metadata

import pytest
from packaging.requirements import Requirement

# The Lesser GPL allows use as a library.
GPL = re.compile(r"(?<![A-Z])A?GPL|(?<!Lesser )(?<!Library )General Public License", re.IGNORECASE)


def _is_installed(requirement, distribution):
    """The image has our extras too."""
    extras = ["postgres", "mcp"] if distribution.name == "gpus-bot" else [""]
    return any(requirement.marker.evaluate({"extra": extra}) for extra in extras)


def runtime_dependencies():
    found = {}
    wanted = ["gpus-bot"]
    while wanted:
        distribution = metadata.distribution(wanted.pop())
        if distribution.name not in found:
            found[distribution.name] = distribution
            requirements = map(Requirement, distribution.requires or ())
            wanted += [it.name for it in requirements if not it.marker or _is_installed(it, distribution)]
    del found["gpus-bot"]
    return found


def licences_of(distribution):
    """The field may hold whole texts, with those of what is bundled, so only its title counts."""
    fields = distribution.metadata
    titles = [fields.get("License-Expression"), fields.get("License", "").strip().partition("\n")[0]]
    classifiers = [it for it in fields.get_all("Classifier", ()) if it.startswith("License ::")]
    return [licence for licence in (*titles, *classifiers) if licence]


def test_no_runtime_dependency_is_under_the_gpl():
    licences = {name: licences_of(distribution) for name, distribution in runtime_dependencies().items()}
    assert {"aiohttp", "yarl", "numpy", "psycopg", "mcp"} <= licences.keys()
    assert [name for name, stated in licences.items() if not stated] == []
    assert {name: stated for name, stated in licences.items() if any(map(GPL.search, stated))} == {}


@pytest.mark.parametrize(
    ("licence", "is_gpl"),
    [
        ("GPL2+", True),
        ("AGPL-3.0-only", True),
        ("License :: OSI Approved :: GNU General Public License (GPL)", True),
        ("LGPL-3.0-only", False),
        ("License :: OSI Approved :: GNU Lesser General Public License v3 (LGPLv3)", False),
        ("MIT", False),
    ],
)
def test_the_check_knows_the_gpl_when_it_sees_it(licence, is_gpl):
    assert bool(GPL.search(licence)) == is_gpl
