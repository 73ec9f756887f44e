"""Putting a bundle in BentoML's model store, and building a Bento that serves it."""

import os
import pickletools
import re
import shutil
import sys
import tempfile
from importlib import metadata, resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from evenscore.core.atomic import replacing
from evenscore.core.bundle.manifest import CHECKSUMS_FILE, read_checksums, read_manifest
from evenscore.core.errors import InputError, warn
from evenscore.core.models.model_files import PICKLE_FILE, SKOPS_FILE
from evenscore.core.options import takes
from evenscore.offline.options import PackageOptions

_SERVICE = "evenscore.service.app:Evenscore"
# BentoML adds its own pin. With uvloop its server is slow to accept connections under load, a probe's too.
_NOT_PINNED = {"bentoml", "evenscore", "uvloop"}


@takes(PackageOptions)
def package(bundle: str | Path, **keywords: Any) -> str:
    """Build a Bento, BentoML's deployable package, that serves a bundle, and return its tag.

    The Bento has its own copy of evenscore's serving code, and pins the libraries that are installed here.

    Parameters
    ----------
    bundle : str or Path
        The bundle's folder.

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
    requirements = _pinned_requirements(bundle, manifest.model.kind)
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
            python={"packages": requirements, "lock_packages": False},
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


def _pinned_requirements(bundle: Path, model_kind: str) -> list[str]:
    """Pin evenscore's requirements, the extra for the model's library, and all that the model refers to."""
    names = {
        requirement.name
        for requirement in map(Requirement, metadata.requires("evenscore") or ())
        if not requirement.marker or requirement.marker.evaluate({"extra": model_kind})
    }
    providers = metadata.packages_distributions()
    for module in sorted(_modules_named(bundle) - sys.stdlib_module_names - {"evenscore", "__main__"}):
        names.update(providers.get(module, ()))
        if module not in providers and (found := find_spec(module)) and found.has_location:
            warn(
                f"The model may need {found.origin}, which no installed package provides. "
                "Make it importable where the Bento runs."
            )
    return [_pinned(name) for name in sorted(set(map(canonicalize_name, names)) - _NOT_PINNED)]


def _modules_named(bundle: Path) -> set[str]:
    """List what a stored Python object may import, without loading it. In a pickle, that is any word."""
    texts = []
    if (file := bundle / SKOPS_FILE).exists():
        with ZipFile(file) as archive:
            texts = ["skops", *re.findall(r'"__module__": ?"(.+?)"', archive.read("schema.json").decode())]
    if (file := bundle / PICKLE_FILE).exists():
        arguments = (argument for _, argument, _ in pickletools.genops(file.read_bytes()))
        texts = ["joblib", *(argument for argument in arguments if isinstance(argument, str))]
    return {module for text in texts if (module := text.partition(".")[0]).isidentifier()}


def _pinned(name: str) -> str:
    try:
        return f"{name}=={metadata.version(name)}"
    except metadata.PackageNotFoundError:
        return name
