// Prints those of the BPF maps and programs that the kernel still has. It needs root.
// usage: is_loaded [map_id ID | prog_id ID]...
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (int i = 1; i + 1 < argc; i += 2) {
        static union bpf_attr attr;
        unsigned id = atoi(argv[i + 1]);
        attr.start_id = id - 1;
        int command = strcmp(argv[i], "map_id") ? BPF_PROG_GET_NEXT_ID : BPF_MAP_GET_NEXT_ID;
        if (syscall(SYS_bpf, command, &attr, sizeof attr) == 0 && attr.next_id == id) printf("%s %u\n", argv[i], id);
    }
}
