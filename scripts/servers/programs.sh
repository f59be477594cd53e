# Part of with-servers: finds or installs the programs, and sets $server to the prefix that runs one.

unpacked=${XDG_CACHE_HOME:-${HOME:-/nonexistent}/.cache}/limbo-verify/servers

# Sets $postgres to PostgreSQL's directory of programs, and $missing to the packages still needed.
find_programs() {
    local initdb program
    postgres= missing=
    # Debian and Homebrew keep these off the PATH.
    for initdb in "$(command -v initdb || true)" /usr/pgsql-*/bin/initdb \
        {/opt/homebrew,/usr/local}/opt/postgresql*/bin/initdb \
        {"$unpacked",}/usr/lib/postgresql/*/bin/initdb; do
        if [ -x "$initdb" ]; then postgres=${initdb%/*}; fi
    done
    server_path=$PATH:/usr/sbin:$unpacked/usr/bin:$unpacked/usr/sbin
    [ -n "$postgres" ] || missing+=" postgresql"
    for program in pgbouncer redis-server openssl; do
        PATH=$server_path command -v $program >/dev/null || missing+=" $program"
    done
}

# Root installs the packages. Anyone else unpacks them into a cache, which needs no privilege.
install() {
    command -v apt-get >/dev/null || fail "install$missing and run this again" \
        "(Homebrew: postgresql pgbouncer redis openssl; Fedora: postgresql-server pgbouncer redis openssl)"
    echo "with-servers: installing$missing" >&2
    if [ "$(id -u)" = 0 ]; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        return
    fi
    mkdir -p "$unpacked" "$dir"/apt/{lists,archives}/partial
    local apt=(apt-get -qq -o Debug::NoLocking=1 -o "Dir::State::lists=$dir/apt/lists"
        -o "Dir::Cache=$dir/apt" -o APT::Update::Post-Invoke::= -o APT::Update::Post-Invoke-Success::=)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends $missing
    for package in "$dir"/apt/archives/*.deb; do dpkg-deb -x "$package" "$unpacked"; done
}

find_programs
if [ -n "$missing" ]; then
    install >&2
    find_programs
    [ -z "$missing" ] || fail "could not install$missing"
fi
server=(env "PATH=$server_path" LC_ALL=C)
if [ -d "$unpacked" ]; then
    server+=("LD_LIBRARY_PATH=$(printf '%s:' "$unpacked"/usr/lib/*-linux-*)${LD_LIBRARY_PATH:-/usr/lib}")
fi
