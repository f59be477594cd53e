# Part of with-servers: PostgreSQL, and PgBouncer in front of it.

# Both refuse to run as root.
owner=("${server[@]}")
if [ "$(id -u)" = 0 ]; then
    owner+=(env -C / setpriv --reuid=nobody "--regid=$(id -g nobody)" --clear-groups)
fi
hand_over() { [ "$(id -u)" != 0 ] || chown nobody "$@"; }

postgres_script() {
    printf '%q ' "${owner[@]}" "$postgres/pg_ctl" start -w -t 120 -D "$dir/postgres" \
        -l "$dir/postgres.log" -o "-p $port -h 127.0.0.1 -k '' -c ssl=on -c max_connections=300"
}

start_postgres() {
    mkdir "$dir/postgres"
    echo "$password" >"$dir/password"
    touch "$dir/postgres.log"
    hand_over "$dir"/{postgres,postgres.log,password}
    quietly "${owner[@]}" "$postgres/initdb" -D "$dir/postgres" -U postgres -E UTF8 --no-sync \
        --auth=password --pwfile="$dir/password"
    cp "$dir"/server.{crt,key} "$dir/postgres"
    chmod 600 "$dir/postgres/server.key"
    hand_over "$dir"/postgres/server.*
    ln -s postgres/postmaster.pid "$dir/postgres.pid"
    start postgres postgres_script
    postgres_port=$port
    printf '#!/usr/bin/env bash\nexec %s "$@"\n' "$(printf '%q ' "${server[@]}" "$postgres/psql")" >"$dir/psql"
    chmod +x "$dir/psql"
    export TEST_POSTGRES_URL=$(postgres_url)
}

postgres_url() { echo "postgres://postgres:$password@127.0.0.1:$port/postgres?sslmode=disable"; }

# `pgbouncer_script MODE POOL_SIZE NAME`. Each database of the server gets a pool, for `postgres`.
pgbouncer_script() {
    cat >"$dir/$3.ini" <<INI
[databases]
* = host=127.0.0.1 port=$postgres_port
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = plain
auth_file = $dir/users
admin_users = postgres
pool_mode = $1
default_pool_size = $2
max_client_conn = 500
server_round_robin = 1
server_idle_timeout = 10
; sqlx sends this by default.
ignore_startup_parameters = extra_float_digits
INI
    in_background "$3" "grep -q 'process up' $dir/$3.log" "${owner[@]}" pgbouncer "$dir/$3.ini"
}

start_pgbouncer() {
    echo "\"postgres\" \"$password\"" >"$dir/users"
    start pgbouncer-transaction pgbouncer_script transaction 4
    export TEST_PGBOUNCER_TRANSACTION_URL=$(postgres_url)
    # Here a client keeps its backend, and one that finds none waits.
    start pgbouncer-session pgbouncer_script session 30
    export TEST_PGBOUNCER_SESSION_URL=$(postgres_url)
}
