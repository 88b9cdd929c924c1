/* conda-forge's server headers include this file, which glibc folded into locale.h. */
#include <locale.h>
