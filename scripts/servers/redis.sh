# Part of with-servers: one Redis, and a cluster of three primaries with a replica each.

cli=("${server[@]}" "REDISCLI_AUTH=$password" redis-cli)

# `redis_script KIND NAME`
redis_script() {
    local options
    case $1 in
        single) options=(--port "$port" --tls-port $((port + 10000)) --appendonly yes --appendfsync always) ;;
        node) options=(--port 0 --tls-port "$port" --cluster-enabled yes --tls-cluster yes
            --tls-replication yes --masterauth "$password" --repl-diskless-sync-delay 0
            --cluster-node-timeout "${NODE_TIMEOUT_MS:-5000}") ;;
    esac
    mkdir -p "$dir/$2"
    in_background "$2" "$(printf '%q ' "${cli[@]}") -s $dir/$2.sock ping 2>&1 | grep -q PONG" \
        "${server[@]}" redis-server "${options[@]}" --bind 127.0.0.1 --save '' \
        --requirepass "$password" --dir "$dir/$2" --unixsocket "$dir/$2.sock" \
        --tls-cert-file "$dir/server.crt" --tls-key-file "$dir/server.key" \
        --tls-ca-cert-file "$dir/ca.pem" --tls-auth-clients no
}

start_redis() {
    start redis redis_script single
    export TEST_REDIS_URL=redis://:$password@127.0.0.1:$port
    export TEST_REDIS_TLS_URL=rediss://:$password@127.0.0.1:$((port + 10000))
}

# Whether a node serves, knows all three replicas, and has caught up if it is one.
has_joined() {
    local ask=("${cli[@]}" -s "$dir/$1.sock")
    [[ $("${ask[@]}" cluster info) == *cluster_state:ok* ]] &&
        [ "$("${ask[@]}" cluster nodes | grep -c slave)" = 3 ] &&
        [[ $("${ask[@]}" info replication) != *master_link_status:down* ]]
}

start_cluster() {
    local node nodes=()
    for node in node{1..6}; do
        start "$node" redis_script node
        nodes+=("127.0.0.1:$port")
    done
    quietly "${cli[@]}" --tls --cacert "$dir/ca.pem" --cluster create "${nodes[@]}" \
        --cluster-replicas 1 --cluster-yes
    SECONDS=0
    for node in node{1..6}; do
        until has_joined "$node"; do
            [ $SECONDS -lt 120 ] || fail "the Redis cluster did not form"
            sleep 0.1
        done
    done
    export TEST_REDIS_CLUSTER_URL=rediss://:$password@${nodes[0]}
}
