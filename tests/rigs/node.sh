# shellcheck shell=bash
# Usage, as root: bash node.sh FOLDER CGROUP. A Kubernetes cluster of one node, from the files that the kubernetes rig
# has put in FOLDER. Its processes, mounts and network end with this process, and its cgroups are all under CGROUP.
set -eu
folder=$1 cgroup=$2
address=10.99.0.1

if [ "${3:-}" != inside ]; then
    while read -r hierarchy; do
        mkdir -p "$hierarchy/$cgroup"
        for file in cpuset.cpus cpuset.mems; do
            [ ! -e "$hierarchy/$file" ] || cat "$hierarchy/$file" >"$hierarchy/$cgroup/$file"
        done
        echo $$ >"$hierarchy/$cgroup/cgroup.procs"
    done < <(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET)
    exec unshare --mount --net --uts --cgroup --pid --fork --kill-child --mount-proc bash "$0" "$folder" "$cgroup" inside
fi
trap exit TERM

# Mounted again, each hierarchy starts at our own cgroup, so the kubelet neither watches nor changes another's.
mapfile -t hierarchies < <(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
for line in "${hierarchies[@]}"; do
    read -r hierarchy type options <<<"$line"
    umount --lazy "$hierarchy"
    mount -t "$type" -o "$options" rig "$hierarchy"
done
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    # Version 2 passes controllers down only from a cgroup that has no process.
    mkdir /sys/fs/cgroup/node
    mapfile -t processes </sys/fs/cgroup/cgroup.procs
    for process in "${processes[@]}"; do echo "$process" >/sys/fs/cgroup/node/cgroup.procs || true; done
    sed -E 's/[a-z]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi
for shared in /run /var/lib /var/log; do mount -t tmpfs rig $shared; done
# The kubelet would change these for the whole machine, so it gets plain files in their place.
for setting in /proc/sys/vm/{overcommit_memory,panic_on_oom} /proc/sys/kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "$setting"
done
mount --make-rshared /
hostname rig
ip link set lo up
ip link add pods type bridge
ip address add $address/24 dev pods
ip link set pods up

cd "$folder"
export KUBECONFIG=$folder/inside.yaml HOME=$folder
serve() { "$@" >"../$1.log" 2>&1 & }
await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }

serve containerd --config containerd.toml
serve etcd --data-dir etcd --unsafe-no-fsync --log-level warn --heartbeat-interval 500 --election-timeout 2500
await bash -c ': <>/dev/tcp/127.0.0.1/2379'
serve kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address $address \
    --tls-cert-file server.pem --tls-private-key-file server.key --client-ca-file ca.pem --token-auth-file tokens.csv \
    --authorization-mode RBAC --service-account-issuer https://rig.invalid --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.98.0.0/24 \
    --kubelet-preferred-address-types InternalIP --disable-admission-plugins TaintNodesByCondition \
    --enable-priority-and-fairness=false --endpoint-reconciler-type none --watch-cache=false --profiling=false

await test -e images.ready
await ctr version
ctr --namespace k8s.io images import images.tar
await kubectl get --raw /readyz
serve kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --root-dir "$folder/kubelet" --node-ip $address \
    --housekeeping-interval 1m
serve kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
serve kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --root-ca-file ca.pem \
    --kube-api-qps 200 --kube-api-burst 200 \
    --controllers namespace,serviceaccount,root-ca-cert-publisher,persistentvolume-binder,pvc-protection

# Stands in for a storage driver. As on a cloud's disk, only root can write in a new volume.
provision() {
    local event uid namespace name class size
    while read -r event uid namespace name class size; do
        case $event/$class in
            ADDED/rig)
                mkdir -p "volumes/$uid"
                kubectl create --validate=false --filename - <<END || true
{apiVersion: v1, kind: PersistentVolume, metadata: {name: v-$uid}, spec: {storageClassName: rig,
  accessModes: [ReadWriteOnce], capacity: {storage: "$size"}, local: {path: "$folder/volumes/$uid"},
  claimRef: {namespace: $namespace, name: $name, uid: "$uid"},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [rig]}]}]}}}}
END
                ;;
            DELETED/rig) rm -rf "volumes/$uid" ;;
        esac
    done
}
columns=E:.type,U:.object.metadata.uid,S:.object.metadata.namespace,N:.object.metadata.name
columns+=,C:.object.spec.storageClassName,Z:.object.spec.resources.requests.storage
while :; do
    kubectl get pvc --all-namespaces --watch --output-watch-events --no-headers --output "custom-columns=$columns" | provision
    sleep 1
done &
wait
