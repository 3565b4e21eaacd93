/* A file that is given as a kernel. */
#include <assert.h>

#include "vmm/base/error.h"
#include "vmm/machine/kernel_file.h"

/* Short inputs are also tried with the padding that an image needs to be looked at closely. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char padding[4096];

	for (size_t padded = 0; padded <= sizeof(padding); padded += sizeof(padding)) {
		AUTO_KERNEL_FILE file = { 0 };

		buffer_append(&file.image, data, size);
		buffer_append(&file.image, padding, padded);
		error_set("%s", "");
		assert(kernel_file_unwrap(&file) || *error_text());
	}
	return 0;
}
