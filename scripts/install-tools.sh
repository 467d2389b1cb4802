#!/usr/bin/env bash
# Installs what building and testing need, if it is missing. `--lint` adds the linters.
set -euo pipefail

has() {
    command -v "$1" >/dev/null
}

has_java_17() {
    has java && [[ $(java -version 2>&1) =~ version\ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= 17))
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Distributions drop old runtimes, and their default may be too old.
java_package() {
    local version
    for version in 17 21 25; do
        if [[ $(apt-cache policy "openjdk-$version-jre-headless") =~ Candidate:\ [0-9] ]]; then
            echo "openjdk-$version-jre-headless"
            return
        fi
    done
    echo default-jre-headless
}

install_packages() {
    if ! has apt-get || { ((EUID != 0)) && ! has sudo; }; then
        echo "Install these with your package manager, then run this again: $*" >&2
        echo "(Java must be version 17 or later.)" >&2
        exit 1
    fi

    echo "Installing: $*" >&2
    as_root apt-get update
    if [[ $1 == java ]]; then set -- "$(java_package)" "${@:2}"; fi
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"

    if ! has_java_17; then
        echo "Kafka needs Java 17 or later, but the java on PATH is older." >&2
        exit 1
    fi
}

# In an environment of their own, since distributions forbid pip to touch the system's Python.
install_python_linters() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/panewise/python-linters
    if "$folder/bin/mypy" --version >/dev/null 2>&1 && [[ -x $folder/bin/ruff ]]; then return; fi
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check 'mypy~=2.5.0' 'ruff~=0.17.8'
}

# The S3 server of the tests. Debian has no package of it.
install_seaweedfs() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/panewise/seaweedfs
    if [[ -x $folder/bin/weed ]]; then return; fi
    if has micromamba; then
        rm -rf "$folder"
        micromamba create --quiet --yes --prefix "$folder" --override-channels \
            --channel conda-forge 'seaweedfs=4.18' >&2
    elif ! has weed; then
        echo "Install micromamba, or put the weed of SeaweedFS 4.18 on PATH, then run this again." >&2
        exit 1
    fi
}

if ! has cargo; then
    echo "Rust is missing. Install it with rustup, then run this again." >&2
    exit 1
fi

missing=()
has_java_17 || missing+=(java)
has mvn || missing+=(maven)
has cc || missing+=(gcc)
has c++ || missing+=(g++)
has make || missing+=(make)
# Building OpenSSL needs modules that a minimal Perl lacks.
perl -MFindBin -MIPC::Cmd -e 1 2>/dev/null || missing+=(perl)
has ps || missing+=(procps)
has chromium || missing+=(chromium chromium-sandbox)
has script || missing+=(bsdutils)
has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
has redis-server || missing+=(redis-server)
has openssl || missing+=(openssl)

if [[ ${1:-} == --lint ]]; then
    has shellcheck || missing+=(shellcheck)
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
    cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
fi

if ((${#missing[@]} > 0)); then install_packages "${missing[@]}"; fi
install_seaweedfs
if [[ ${1:-} == --lint ]]; then install_python_linters; fi
