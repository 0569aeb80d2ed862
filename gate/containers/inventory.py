"""Lists an image's packages with their versions, for a run whose sides have different images."""

from __future__ import annotations

import re
from pathlib import Path

from gate.containers.launch import run_in_image
from gate.core.errors import GateError
from gate.core.files import temporary_folder
from gate.core.plan import NodeSite

_NO_LIBRARIES = "e3b0c442"  # the hash of nothing
# It needs no more than BusyBox has. Primus's manifest dates from the image's build, so what is
# installed comes later, and wins.
_LIST = r"""
m=/workspace/.manifest
sed -n 's/^\([^ =#]*\)==\([^ ;]*\).*/python \1 \2/p
    s/^\([^ =#]*\) @ .*@\([0-9a-f]\{7,12\}\)[0-9a-f]*$/python \1-commit \2/p' $m/requirements.txt
awk '$1 == "ii" { print "system", $2, $3 }' $m/dpkg-list.txt
sed -nE 's/^([A-Z0-9_]*_(COMMIT|BRANCH|VERSION))=([[:alnum:]._+\/-]+)$/build \1 \3/p' $m/env.txt
awk '/^Package:/ { name = $2 } /^Status:/ { on = $4 == "installed" }
    /^Version:/ && on { print "system", name, $2 }' /var/lib/dpkg/status
rpm -qa --qf 'system %{NAME} %{VERSION}-%{RELEASE}\n'
for prefix in /usr /usr/local /[!psdu]*/.venv /[!psd]*/venv /venv /opt/* /opt/*/envs/*; do
    for folder in "$prefix"/lib*/python*/*-packages/*.dist-info; do
        [ -d "$folder" ] || continue
        name=${folder##*/} && name=${name%.dist-info}
        sum=$(grep '\.so[.0-9]*,sha256' "$folder/RECORD" | sort | sha256sum | cut -c1-8)
        echo "python ${name%%-*} ${name#*-} $sum"
    done
done
"""


def list_packages(site: NodeSite, image: str, scratch: Path) -> dict[str, str]:
    """Return versions by name, or nothing if the image cannot say: no run depends on it."""
    try:
        with temporary_folder(scratch) as folder:
            command = ["/bin/sh", "-c", f"exec 2>/dev/null\n{_LIST}\nexit 0"]
            listing = run_in_image(site, image, command, folder)
    except (GateError, OSError):
        return {}
    packages = {}
    for kind, name, *version in (row for row in map(str.split, listing.splitlines()) if row[2:]):
        name = re.sub(r"[-_.]+", "-", name).lower() if kind == "python" else name.partition(":")[0]
        packages[name] = " ".join(word for word in version if word != _NO_LIBRARIES)
    return packages
