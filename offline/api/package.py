"""Putting a bundle in BentoML's model store, and building a Bento that serves it."""

import os
import re
import shutil
import tempfile
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from evenscore.core.atomic import replacing
from evenscore.core.bundle.manifest import CHECKSUMS_FILE, read_checksums, read_manifest
from evenscore.core.errors import InputError
from evenscore.core.options import takes
from evenscore.offline.options import PackageOptions

_SERVICE = "evenscore.service.app:Evenscore"


@takes(PackageOptions)
def package(bundle: str | Path, **keywords: Any) -> str:
    """Build a Bento, BentoML's deployable package, that serves a bundle.

    The Bento has its own copy of evenscore's serving code, and pins the libraries that are installed here.

    Parameters
    ----------
    bundle : str or Path
        The bundle's folder.

    Returns
    -------
    str
        The Bento's tag, for ``bentoml serve`` or ``bentoml containerize``.

    Examples
    --------
    >>> columns = dict(label="default", positive=1, group="sex", reference="male", favorable="low")
    >>> evenscore.fit(evenscore.lending(2000), **columns).bundle.save("bundle")
    >>> evenscore.package("bundle", name="credit")
    'credit:...'
    """
    options = PackageOptions.of(keywords)
    bundle = Path(bundle)
    manifest = read_manifest(bundle)
    _check_name(options.name)
    os.environ.setdefault("BENTOML_DO_NOT_TRACK", "true")
    import bentoml

    labels = {"evenscore_bundle": manifest.id}
    with bentoml.models.create(options.name, labels=labels) as model:
        stored = Path(model.path) / "bundle"
        stored.mkdir()
        for file in [CHECKSUMS_FILE, *read_checksums(bundle).sha256]:
            shutil.copyfile(bundle / file, stored / file)
    with tempfile.TemporaryDirectory() as project:
        _copy_serving_code(Path(project))
        Path(project, "evenscore", "service", "model-tag.txt").write_text(str(model.tag))
        bento = bentoml.build(
            _SERVICE,
            name=options.name,
            labels=labels,
            description=f"The scores of evenscore bundle {manifest.id}. See /docs.json for the routes.",
            include=["/evenscore/"],
            models=[str(model.tag)],
            python={"packages": _pinned_requirements(manifest.model.kind), "lock_packages": False},
            build_ctx=project,
        )
    if options.out is not None:
        with replacing(Path(options.out)) as draft:
            Path(bento.export(str(draft.with_suffix(".bento")))).rename(draft)
    return str(bento.tag)


def _check_name(name: str) -> None:
    if name == "evenscore":
        raise InputError(
            "--name cannot be 'evenscore': BentoML would serve the package of that name instead."
        )
    if not re.fullmatch(r"[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?", name):
        raise InputError(
            f"--name is {name!r}. Use up to 63 lower-case letters and digits, with . _ or - between them."
        )


def _copy_serving_code(project: Path) -> None:
    """Copy contents only: the installed files may be read-only."""
    for module, pattern in [
        ("evenscore", "*.py"),
        ("evenscore.core", "**/*.py"),
        ("evenscore.service", "**/*.py"),
    ]:
        source = Path(str(resources.files(module)))
        for file in source.glob(pattern):
            target = project.joinpath(*module.split("."), file.relative_to(source))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)


def _pinned_requirements(model_kind: str) -> list[str]:
    """Pin evenscore's requirements, with the extra that is named after the model's library."""
    pins = []
    for requirement in map(Requirement, metadata.requires("evenscore") or ()):
        # BentoML adds its own pin.
        if requirement.name == "bentoml" or (
            requirement.marker and not requirement.marker.evaluate({"extra": model_kind})
        ):
            continue
        try:
            pins.append(f"{requirement.name}=={metadata.version(requirement.name)}")
        except metadata.PackageNotFoundError:
            pins.append(requirement.name)
    return pins
