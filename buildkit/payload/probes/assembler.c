/* Instructions that PyTorch's kernels use whenever GCC is new enough to know them. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__x86_64__)
#if __GNUC__ >= 8
__asm__("vpdpbusd %zmm0, %zmm1, %zmm2");
#endif
#if __GNUC__ >= 11
__asm__("tilerelease");
#endif
#if __GNUC__ >= 13
__asm__("vminph %zmm0, %zmm1, %zmm2");
#endif
#elif defined(__GNUC__) && !defined(__clang__) && defined(__aarch64__) && __GNUC__ >= 10
__asm__(".arch armv8.2-a+dotprod+bf16+i8mm+sve");
#endif

int probe;
