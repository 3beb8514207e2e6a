#!/bin/bash
# run.sh 'SHELL COMMAND': runs it in the guest, with $RIG/bin on its PATH, and exits with its status
# (125 if the guest reported none). These variables change the guest:
#   KERNEL   linux-6.12 or linux-6.1
#   CPU      QEMU's model of processor
#   SMP      the number of CPUs
#   ICOUNT   QEMU's -icount, which makes the guest's time follow its instructions; empty turns that off
#   LIMIT    the seconds after which the guest is killed
set -euo pipefail
. "$(dirname "$0")/env.sh"
work=$(mktemp -d "$RIG/run.XXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/fs/{bin,proc,sys,dev,tmp}
cp "$RIG/busybox/bin/busybox" "$work/fs/bin/"
cp -r "$RIG/bin" "$work/fs/programs"
cp -r "$RIG/lib" "$work/fs/lib"
printf '%s\n' "$1" >"$work/fs/job"
cat >"$work/fs/init" <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin; export PATH=/programs:/bin:/usr/bin
mount -t proc p /proc; mount -t sysfs s /sys; mount -t devtmpfs d /dev
chmod 755 /; chmod 1777 /tmp; mkdir /etc; echo user:x:1000:1000::/tmp:/bin/sh > /etc/passwd
cd /tmp; sh /job 2>&1 </dev/null; echo "GUEST_EXIT=$?"; poweroff -f
INIT
chmod +x "$work/fs/init"
(cd "$work/fs" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initrd"
ICOUNT=${ICOUNT-shift=1,sleep=off}
LD_LIBRARY_PATH=$RIG/qemu/usr/lib/x86_64-linux-gnu:$RIG/qemu/lib/x86_64-linux-gnu:$RIG/qemu/usr/lib \
  timeout "${LIMIT:-120}" "$RIG/qemu/usr/bin/qemu-system-aarch64" \
  -M virt -accel tcg -cpu "${CPU:-cortex-a72}" -smp "${SMP:-1}" -m 1024 ${ICOUNT:+-icount $ICOUNT} \
  -nic none -display none -monitor none -serial stdio -no-reboot \
  -kernel "$RIG/${KERNEL:-linux-6.12}" -initrd "$work/initrd" \
  -append "console=ttyAMA0 quiet panic=-1" </dev/null | stdbuf -oL tr -d '\r' | tee "$work/log" || true
status=$(sed -n 's/.*GUEST_EXIT=//p' "$work/log" | tail -1)
exit "${status:-125}"
