#!/usr/bin/env bash
# Installs, uses, upgrades, removes and purges a package, in an overlay of the root that ends with this process.
set -euo pipefail
package=${1:?Usage: unshare --mount --net --pid --fork deb_lifecycle.sh PACKAGE}
if [[ $$ -ne 1 ]]; then
    echo "This must run in namespaces of its own" >&2
    exit 1
fi

life() {
    set -euxo pipefail
    unset KILN_SOCKET XDG_RUNTIME_DIR
    local enabled=/etc/systemd/system/multi-user.target.wants/kilnd.service
    rm -f /var/lib/man-db/auto-update # indexing every page takes long

    dpkg --install /run/kiln.deb
    [[ $(id -gn kiln) == kiln && -L $enabled ]]
    [[ $(ldconfig -p) == *libkiln.so.0* ]]

    # As the unit would start it. The group decides who may connect.
    install -d -o kiln -g kiln -m 750 /run/kiln
    setpriv --reuid kiln --regid kiln --init-groups kilnd --config /etc/kiln/kilnd.conf --device cpu &
    until kiln status >/dev/null 2>&1; do
        kill -0 $!
        sleep 0.05
    done
    setpriv --reuid 12345 --regid 12345 --groups kiln kiln bench gemm 3x40x24 --seconds 0.001
    [[ $(setpriv --reuid 12345 --regid 12345 --clear-groups kiln status 2>&1) == *permission_denied* ]]
    kill $!
    wait $!

    echo '# changed' >>/etc/kiln/kilnd.conf
    touch /etc/kiln/tables/cpu.json /etc/kiln/cuda:1.conf
    rm $enabled
    dpkg-deb --raw-extract /run/kiln.deb /run/newer
    sed -i 's/^Version: .*/&+1/' /run/newer/DEBIAN/control
    echo '# new' >>/run/newer/etc/kiln/kilnd.conf
    dpkg-deb -Znone --build /run/newer /run/newer.deb
    dpkg --install --force-confold /run/newer.deb
    [[ $(tail -n 1 /etc/kiln/kilnd.conf) == '# changed' && -e /etc/kiln/tables/cpu.json && ! -L $enabled ]]

    dpkg --remove kiln
    [[ ! -e /usr/bin/kilnd && -e /etc/kiln/kilnd.conf && -e /etc/kiln/tables/cpu.json ]]
    [[ $(ldconfig -p) != *libkiln.so.0* ]]

    dpkg --purge kiln
    [[ -z $(find /run/changes/{etc,usr,var} -name '*kiln*' ! -type c) ]]
    echo Passed
}

mkdir scratch
mount -t tmpfs none scratch
mkdir scratch/{changes,work,root}
mount -t overlay none -o lowerdir=/,upperdir=scratch/changes,workdir=scratch/work scratch/root
mount -t tmpfs -o mode=755 none scratch/root/run
mount -t proc none scratch/root/proc
mount --bind /dev scratch/root/dev
mkdir scratch/root/run/changes
mount --bind scratch/changes scratch/root/run/changes
cp "$package" scratch/root/run/kiln.deb
exec chroot scratch/root env PATH=/usr/sbin:/usr/bin:/sbin:/bin bash -c "$(declare -f life); life"
