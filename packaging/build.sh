#!/bin/sh
# build.sh [deb] [rpm] writes packages to dist/. Build on the distribution and the Slurm release that they are for.
# It holds every Python library, so a node needs only the same python3.X, and no network.
set -eu
umask 022
cd "$(dirname "$0")/.."
python=$(realpath "$(command -v "${PYTHON:-/usr/bin/python3}")")
version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' agent/profagent/__init__.py)
release=${RELEASE:-1}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
stage=$work/stage home=/usr/lib/profagent
venv=$stage$home/venv

"$python" -m venv "$work/pip"
"$python" -m venv --without-pip "$venv"
rm "$venv"/bin/[Aa]ctivate*
sed -i '/^command/d' "$venv/pyvenv.cfg"
libraries=$(echo "$venv"/lib/python3.*/site-packages)
"$work/pip/bin/pip" install --quiet --no-compile --target "$libraries" .
mv "$libraries/bin/py-spy" "$venv/bin"
rm -r "${libraries:?}/bin" "$libraries"/profagent-*/direct_url.json
"$python" -m compileall -q -j 0 -s "$stage" -p / --invalidation-mode unchecked-hash "$libraries"

mkdir -p "$stage/usr/bin" "$stage/usr/share/man/man1" "$stage/usr/share/bash-completion/completions" \
    "$stage/usr/share/zsh/site-functions" "$stage/usr/share/doc/profagent" "$stage$home/hooks" dist
printf '#!%s -I\nfrom profagent._cli import main\n\nmain()\n' "$home/venv/bin/python" >"$stage/usr/bin/profagent"
chmod 755 "$stage/usr/bin/profagent"
staged() { PROFAGENT_CONFIG=/etc/profagent/profagent.yaml "$venv/bin/python" -I -B "$@"; }
staged -m profagent install --root "$stage" --prefix /usr --python "$home/venv/bin/python" --json >"$work/lines"
[ -e "$stage$home/profagent.so" ] || { grep 'No SPANK' "$work/lines" >&2 && exit 1; }
# The package must not own the paths that slurm.conf names: a node drains in the instant that one is missing.
for hook in prolog epilog task-prolog profagent.so; do mv "$stage$home/$hook" "$stage$home/hooks"; done
_PROFAGENT_COMPLETE=bash_source staged -m profagent >"$stage/usr/share/bash-completion/completions/profagent"
_PROFAGENT_COMPLETE=zsh_source staged -m profagent >"$stage/usr/share/zsh/site-functions/_profagent"
staged packaging/man_page.py | gzip -9n >"$stage/usr/share/man/man1/profagent.1.gz"
cp -r README.md docs "$stage/usr/share/doc/profagent"

summary='Profiles unedited PyTorch jobs on Slurm, and says what slows them down'
for format in "$@"; do case $format in
deb)
    architecture=$(dpkg --print-architecture)
    mkdir "$stage/DEBIAN"
    printf '%s\n' 'Package: profagent' "Version: $version-$release" "Architecture: $architecture" 'Section: admin' \
        'Priority: optional' "Maintainer: ${MAINTAINER:-root <root@localhost>}" "Depends: ${python##*/}, libc6" \
        "Description: $summary" >"$stage/DEBIAN/control"
    echo /etc/profagent/profagent.yaml >"$stage/DEBIAN/conffiles"
    install packaging/after-install.sh "$stage/DEBIAN/postinst"
    install packaging/before-remove.sh "$stage/DEBIAN/prerm"
    dpkg-deb --root-owner-group -Zgzip -z3 --build "$stage" "dist/profagent_$version-${release}_$architecture.deb"
    rm -r "$stage/DEBIAN"
    ;;
rpm)
    rpmbuild -bb --quiet --define "_topdir $work" --define "_rpmdir $PWD/dist" --define "stage $stage" \
        --define "packaging $PWD/packaging" --define "package_version $version" --define "package_release $release" \
        --define "package_python $python" --define "package_summary $summary" packaging/profagent.spec
    ;;
esac done
