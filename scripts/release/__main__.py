"""Checks, builds and publishes releases. Run it in the root of the checkout."""

import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from datetime import date
from pathlib import Path

from . import _artifacts, _dependencies, _publish, _versions
from ._workspace import Refused, packages, refuse

ROOT = Path.cwd()


def check(options: Namespace) -> None:
    """Run every check of a release, the quick ones first, and build the files to attach."""
    _artifacts.require_empty(options.out)
    _step("clean tree", _versions.tree_problems(ROOT))
    _step("tag and changelog", _versions.tag_problems(ROOT, options.tag))
    rules(options)
    if options.online:
        _dependencies.audit(ROOT)
    print(f"known vulnerabilities: {'passed' if options.online else 'not run, needs --online'}")
    for script in ".ci/run", ".ci/matrix":
        sys.stdout.flush()
        _step(script, [f"{script} failed."] if subprocess.run([ROOT / script]).returncode else [])
    _artifacts.build_twice(ROOT, options.out, [options.tag.rpartition("-v")[0]])
    print(f"two builds and twine: passed\n{options.tag} is ready in {options.out}.")


def rules(options: Namespace) -> None:
    """Check versions, tiers, sources, licences and the API."""
    from . import _api  # here, so that the job that may publish installs only `packaging`

    _step("versions and tiers", _versions.metadata_problems(ROOT))
    _step("sources", _dependencies.source_problems(ROOT))
    _step("licences", _dependencies.licence_problems(ROOT))
    _dependencies.excused(ROOT, date.today())
    against = _api.untagged_baseline(ROOT) | _api.baselines(ROOT, options.tag)
    if options.against:
        against = dict.fromkeys([*against, *packages(ROOT)], options.against)
    if first := sorted(packages(ROOT).keys() - against.keys()):
        print(f"API: no baseline before the first release of {', '.join(first)}")
    if against:
        _step("API", _api.breaks(ROOT, against))


def bounds(options: Namespace) -> None:
    """Check that this environment holds the lower bound of every dependency."""
    _step("lower bounds", _versions.untested_bounds(ROOT))


def build(options: Namespace) -> None:
    """Build every package as committed, twice, with SBOMs and checksums."""
    _artifacts.build_twice(ROOT, options.out)
    print(f"Built HEAD into {options.out}.")


def notes(options: Namespace) -> None:
    """Print the changelog's entry for a tag."""
    refuse(_versions.tag_problems(ROOT, options.tag))
    print(_versions.notes(ROOT, packages(ROOT)[options.tag.rpartition("-v")[0]]))


def publish(options: Namespace) -> None:
    """Verify released files and print their order; upload them unless --dry-run."""
    uploads = _publish.plan(options.folders)
    print(*(f"{upload.name} {upload.version}" for upload in uploads), sep="\n", flush=True)
    if options.dry_run:
        return
    if not (options.upload_url and options.index_url):
        raise Refused("Give --upload-url and --index-url, or --dry-run.")
    _publish.publish(uploads, upload_url=options.upload_url, index_url=options.index_url)


def _step(name: str, problems: Iterable[str]) -> None:
    refuse(problems)
    print(f"{name}: passed")


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="python -m scripts.release", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for action in check, rules, bounds, build, notes, publish:
        about = action.__doc__
        command = commands.add_parser(action.__name__, help=about, description=about)
        command.set_defaults(action=action, tag=None)
        if action in (check, notes):
            command.add_argument("tag", help="such as runweave-core-v0.1.0")
        if action in (check, rules):
            command.add_argument("--against", help="the API's baseline, in place of the last tags")
        if action in (check, build):
            command.add_argument("--out", type=Path, default=Path("dist"))
        if action is check:
            command.add_argument("--online", action="store_true", help="also run `uv audit`")
        if action is publish:
            command.add_argument("folders", type=Path, nargs="+", help="each with its SHA256SUMS")
            command.add_argument("--dry-run", action="store_true")
            command.add_argument("--upload-url", help="where the index takes uploads")
            command.add_argument("--index-url", help="where installers read it")
    return parser


if __name__ == "__main__":
    options = _parser().parse_args()
    try:
        options.action(options)
    except Refused as error:
        sys.exit(str(error))
