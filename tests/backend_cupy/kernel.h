// What NVRTC gives a kernel, for g++. It includes no header, so that builds are quick.
#define __global__
#define __device__
#define __launch_bounds__(threads)
// The gaps keep an overrun of one array from landing in the next.
#define __shared__ static __attribute__((aligned(1 << 16)))
#define __syncthreads() shim_barrier(__LINE__)
#define threadIdx shim_thread()
#define blockIdx shim_block()
#define UNCHECKED __attribute__((no_sanitize("thread", "undefined")))

struct Index { unsigned x; };

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
extern "C" {
Index shim_thread();
Index shim_block();
void shim_barrier(int line);
unsigned long long shim_shuffle(unsigned long long bits, int lane, int line);
unsigned atomicOr(unsigned* address, unsigned bits);

UNARY(fabs) UNARY(sqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma)
BINARY(copysign) BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(nextafter)
double fma(double, double, double);
float fmaf(float, float, float);
}

#define BITS(name, From, To) \
  UNCHECKED static inline To name(From x) { union { From from; To to; } both{x}; return both.to; }
BITS(__float_as_uint, float, unsigned)
BITS(__uint_as_float, unsigned, float)
BITS(__double_as_longlong, double, long long)
BITS(__longlong_as_double, long long, double)

template <class T> UNCHECKED static inline T shuffled(T value, int lane, int line) {
  union { unsigned long long bits; T value; } both{};
  both.value = value;
  both.bits = shim_shuffle(both.bits, lane, line);
  return both.value;
}
#define __shfl_sync(all_lanes, value, lane) shuffled(value, lane, __LINE__)

// A kernel's entry takes what cuLaunchKernel does: the address of each argument. Its list of
// parameters, which ends with 0, has the size of each, or one of these for a pointer.
enum { READS = -1, WRITES = -2 };
template <class T> constexpr long parameter = sizeof(T);
template <class T> constexpr long parameter<T*> = WRITES;
template <class T> constexpr long parameter<const T*> = READS;

template <class... T> struct Parameters {
  long list[sizeof...(T) + 1] = {parameter<T>..., 0};
  constexpr Parameters(void (*)(T...)) {}
};
template <int... i> struct Count {};
template <class... T, int... i>
UNCHECKED void spread(void (*kernel)(T...), void** arguments, Count<i...>) {
  kernel(*static_cast<T*>(arguments[i])...);
}
template <class... T> UNCHECKED void call(void (*kernel)(T...), void** arguments) {
  spread(kernel, arguments, Count<__integer_pack(int(sizeof...(T)))...>());
}

#define ENTRY(kernel) \
  extern "C" const Parameters kernel##_parameters(kernel); \
  extern "C" UNCHECKED void kernel##_entry(void** arguments) { call(kernel, arguments); }
