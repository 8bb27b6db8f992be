// Short names for kernels. The C++ runtime's demangler is not used, since a preloaded libstdc++ would take the place of
// the recorded program's own.
#pragma once

// `ns::scale` for `_ZN2ns5scaleIfEEvPT_`. A name that is not understood stays as it is.
char *name_shorten(const char *mangled);
