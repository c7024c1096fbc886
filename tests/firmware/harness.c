/* Runs the firmware in simavr, in lock step with the lines on standard input:
 *
 *   w HEX      queue bytes for the UART        i N LEVEL   drive input pin D<N>
 *   r MICROS   run, then print "."
 *
 * Whatever the chip does is printed as "CYCLE NAME VALUE".
 */
#include <stdio.h>
#include <stdlib.h>

#include "avr_ioport.h"
#include "avr_uart.h"
#include "sim_avr.h"
#include "sim_elf.h"

#define CYCLES_PER_BYTE 360 /* simavr counts eleven bits, and would overflow if fed any faster */

static avr_t *avr;

static void print(avr_irq_t *irq, uint32_t value, void *name) {
    (void)irq;
    printf("%llu %s %u\n", (unsigned long long)avr->cycle, (char *)name, value & 0xFF);
}

static avr_irq_t *pin(char port, int bit) { return avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ(port), bit); }

static avr_irq_t *uart(int which) { return avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), which); }

static void drive(int bit, int level) {
    static uint8_t levels = 0x0C; /* or writing to the port would let its pull-ups win */
    levels = (levels & ~(1 << bit)) | level << bit;
    avr_ioport_external_t external = {.name = 'D', .mask = 0x0C, .value = levels};
    avr_ioctl(avr, AVR_IOCTL_IOPORT_SET_EXTERNAL('D'), &external);
    avr_raise_irq(pin('D', bit), level);
}

int main(int count, char **arguments) {
    static elf_firmware_t firmware;
    static char line[1 << 16], *leds[] = {"led0", "led1", "led2", "led3", "led4", "led5", "led6", "led7"};
    static uint8_t waiting[1 << 16];
    uint16_t waiting_in = 0, waiting_out = 0;
    avr_cycle_count_t end = 0, next_byte = 0;
    uint32_t quiet = 0;

    if (count != 2 || elf_read_firmware(arguments[1], &firmware)) return 1;
    avr = avr_make_mcu_by_name("atmega328p");
    avr_init(avr);
    firmware.frequency = 16000000;
    avr_load_firmware(avr, &firmware);
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &quiet);
    avr_irq_register_notify(uart(UART_IRQ_OUTPUT), print, "uart");
    avr_irq_register_notify(pin('B', 1), print, "trigger");
    avr_irq_register_notify(pin('B', 2), print, "stimulus");
    avr_irq_register_notify(pin('B', 3), print, "sync");
    for (int n = 0; n < 8; n++) avr_irq_register_notify(pin(n < 6 ? 'C' : 'D', n), print, leds[n]);
    drive(2, 1);
    drive(3, 1);

    while (fgets(line, sizeof line, stdin)) {
        int first, second;
        if (line[0] == 'w') {
            for (char *hex = line + 2; sscanf(hex, "%2hhx", &waiting[waiting_in]) == 1; hex += 2) waiting_in++;
        } else if (sscanf(line, "i %d %d", &first, &second) == 2) {
            drive(first, second);
        } else if (sscanf(line, "r %d", &first) == 1) {
            for (end += 16ULL * first; avr->cycle < end;) {
                if (waiting_out != waiting_in && avr->cycle >= next_byte) {
                    avr_raise_irq(uart(UART_IRQ_INPUT), waiting[waiting_out++]);
                    next_byte = avr->cycle + CYCLES_PER_BYTE;
                }
                if (avr_run(avr) == cpu_Crashed) return 2;
            }
            puts(".");
            fflush(stdout);
        }
    }
    return 0;
}
