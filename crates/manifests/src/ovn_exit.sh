# Takes the server at $MEMBER out of both of OVN's Raft clusters, through this host's own servers.
set -eu
for database in nb:OVN_Northbound sb:OVN_Southbound; do
    socket="$SOCKETS/ovn${database%:*}_db.ctl"
    name="${database#*:}"
    while :; do
        status=$(ovn-appctl -t "$socket" cluster/status "$name")
        # A server's line reads: 8723 (8723 at tcp:[192.0.2.1]:6643)
        server=$(echo "$status" | awk -v at=":[$MEMBER]:" '$3 == "at" && index($4, at) { print $1; exit }')
        [ -n "$server" ] || break
        # This only starts the removal, and fails while there is no leader.
        ovn-appctl -t "$socket" cluster/kick "$name" "$server" || true
        sleep 2
    done
done
