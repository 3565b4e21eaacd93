/* The ports and addresses of the small PC that an x86-64 guest sees. */
#pragma once

#define PC_SERIAL_PORT 0x3f8
#define PC_SLEEP_CONTROL_PORT 0x600
#define PC_SLEEP_STATUS_PORT 0x601
#define PC_RESET_PORT 0x602
#define PC_SLEEP_TYPE_OFF 5
#define PC_RESET_VALUE 1

#define PC_LOW_RAM_END 0xa0000
#define PC_ACPI_BASE 0xe0000
#define PC_RESET_VECTOR 0xffff0
#define PC_HIGH_RAM_BASE 0x100000
#define PC_IO_APIC_BASE 0xfec00000
#define PC_IO_APIC_PINS 24
#define PC_LOCAL_APIC_BASE 0xfee00000
