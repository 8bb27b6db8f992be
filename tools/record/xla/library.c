// XLA opens each of NVIDIA's libraries by its name, and asks that handle for its calls, which passes over a preloaded
// library. So this empty library is built under each of those names. It depends on the virtual device, where a search
// from its handle then ends.
extern const int skew_stands_in;
const int skew_stands_in = 1;
