/* What a compiler may call without being asked. The library links against nothing. */
#include <stddef.h>

#if !__STDC_HOSTED__
void *memset(void *to, int byte, size_t count) {
    for (size_t i = 0; i < count; i++) ((unsigned char *)to)[i] = (unsigned char)byte;
    return to;
}

void *memcpy(void *restrict to, const void *restrict from, size_t count) {
    for (size_t i = 0; i < count; i++) ((unsigned char *)to)[i] = ((const unsigned char *)from)[i];
    return to;
}
#endif

#ifdef _WIN32
int DllMainCRTStartup(void *module, unsigned reason, void *reserved) {
    (void)module, (void)reason, (void)reserved;
    return 1;
}
#endif

#if defined(_WIN32) && defined(__x86_64__)
/* Windows grows a stack only if its pages are touched in order. This touches the next rax bytes. */
__asm__(".text\n"
        ".globl ___chkstk_ms\n"
        "___chkstk_ms:\n"
        "    push %rcx\n"
        "    push %rax\n"
        "    lea 24(%rsp), %rcx\n"
        "1:  sub $4096, %rcx\n"
        "    testb $0, (%rcx)\n"
        "    sub $4096, %rax\n"
        "    ja 1b\n"
        "    pop %rax\n"
        "    pop %rcx\n"
        "    ret\n");
#endif
