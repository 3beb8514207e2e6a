// Spends its time in a BPF program called "busy", which it loads and has the kernel run. It needs root.
// It creates the file "ready", and ends once there is a file "stop".
#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    static struct bpf_insn code[1002] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1}};
    for (int i = 1; i <= 1000; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 31};
    code[1001].code = BPF_JMP | BPF_EXIT;
    static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 1002, .prog_name = "busy"}, run;
    load.insns = (long)code;
    load.license = (long)"MIT";
    static char packet[64];
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    run.test.data_in = (long)packet;
    run.test.data_size_in = sizeof packet;
    run.test.repeat = 200000;
    creat("ready", 0666);
    do {
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run)) return 1;
    } while (access("stop", F_OK));
}
