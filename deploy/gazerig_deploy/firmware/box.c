/* gazerig's trigger box, for an ATmega328P at 16 MHz (Arduino Uno or Nano).
 *
 * Timer 1 runs free at 2 MHz, and its overflows extend it to the 32-bit clock that stamps everything.
 * Its compare unit A drives the camera trigger in hardware, so no interrupt can move an edge. The
 * serial protocol is set out in gazerig_protocol/wire/box.py, and the pins in docs/wiring.md.
 */
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/wdt.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <util/atomic.h>
#include <util/crc16.h>

#define VERSION 1
#define START 0xA5

#define MIN_PERIOD_TICKS 4000UL
#define MAX_PERIOD_TICKS 500000UL
#define MIN_WIDTH_TICKS 100U
#define MAX_FLASH_TICKS 8000U
#define MAX_FIRE_TICKS 2100000UL
#define FIRST_PULSE_TICKS 40000UL
#define DARK_AFTER_TICKS 400000L
#define STOP_AFTER_TICKS 4000000L
#define SYNC_TICKS 2000L
#define MAX_PATTERNS 8

#define TRIGGER_PIN _BV(PB1)  /* D9, which is OC1A */
#define STIMULUS_PIN _BV(PB2) /* D10 */
#define SYNC_PIN _BV(PB3)     /* D11 */
#define LED_PINS_C 0x3F       /* channels 0 to 5 on A0 to A5 */
#define LED_PINS_D 0xC0       /* channels 6 and 7 on D6 and D7 */
#define INPUT_PIN(n) _BV(PD2 + (n)) /* the button on D2 and the photodiode on D3, both active low */

/* The trigger falls by a toggle, with PORTB kept in step: simavr gets "clear on match" wrong. */
#define DISCONNECTED 0
#define TOGGLE_ON_MATCH _BV(COM1A0)
#define SET_ON_MATCH (_BV(COM1A1) | _BV(COM1A0))
#define ATOMICALLY ATOMIC_BLOCK(ATOMIC_RESTORESTATE)

enum { PING = 1, HELLO, RUN, HALT, PACE, LIGHT, RAISE };
enum { IDENTITY = 0x81, PONG, ACK, PULSED, EDGE };
enum { OK, OUT_OF_RANGE, WRONG_STATE, TOO_LATE };
enum { STIMULUS, BUTTON, PHOTODIODE };

/* The AVR is little-endian and pads nothing, so these are the bytes on the wire. */
typedef struct {
    uint8_t start, kind, id;
    union {
        uint8_t sync;
        struct { uint32_t period; uint16_t trigger, flash; } run;
        struct { uint32_t period; uint16_t extra; } pace;
        struct { uint8_t length, masks[MAX_PATTERNS]; } light;
        struct { uint32_t width; uint8_t at_pulse; uint16_t pulse; } raise;
    };
    uint16_t room_for_crc;
} Command;

static const uint8_t FIELD_BYTES[] = {
    [PING] = 2, [HELLO] = 1, [RUN] = 9, [HALT] = 1, [PACE] = 7, [LIGHT] = 10, [RAISE] = 8,
};

typedef struct {
    uint8_t kind;
    union {
        struct { uint16_t pulse; uint32_t ticks; uint8_t leds; } pulsed;
        struct { uint8_t seq, line, level; uint32_t ticks; } edge;
    };
} Report;

/* Clock */

static volatile uint16_t overflows;

ISR(TIMER1_OVF_vect) { overflows++; }

static uint32_t now(void) {
    uint16_t low, high;
    ATOMICALLY {
        low = TCNT1;
        high = overflows + ((TIFR1 & _BV(TOV1)) && low < 0x8000); /* an overflow not yet counted */
    }
    return (uint32_t)high << 16 | low;
}

static int32_t since(uint32_t ticks) { return now() - ticks; }

/* Serial port. Each ring has 256 bytes, so that its one-byte indices wrap by themselves. */

static volatile uint8_t received[256], received_in, received_out;
static volatile uint8_t outgoing[256], outgoing_in, outgoing_out;

ISR(USART_RX_vect) {
    uint8_t byte = UDR0;
    if ((uint8_t)(received_in + 1) != received_out) received[received_in++] = byte;
}

ISR(USART_UDRE_vect) {
    if (outgoing_out == outgoing_in) UCSR0B &= ~_BV(UDRIE0);
    else UDR0 = outgoing[outgoing_out++];
}

static void put(uint8_t byte) {
    while ((uint8_t)(outgoing_in + 1) == outgoing_out) {}
    outgoing[outgoing_in] = byte;
    outgoing_in++;
    ATOMICALLY { UCSR0B |= _BV(UDRIE0); }
}

static void send(uint8_t kind, const void *fields, uint8_t size) {
    uint16_t crc = _crc_xmodem_update(0xFFFF, kind);
    put(START);
    put(kind);
    for (const uint8_t *byte = fields; size--; byte++) {
        put(*byte);
        crc = _crc_xmodem_update(crc, *byte);
    }
    put(crc);
    put(crc >> 8);
}

/* Reports wait here for the main loop. One that finds no room shows as a gap in its count. */

#define REPORTS 16
static Report reports[REPORTS];
static volatile uint8_t reports_in, reports_out;

static void queue(Report report) { /* with interrupts off */
    if ((uint8_t)(reports_in - reports_out) < REPORTS) reports[reports_in++ % REPORTS] = report;
}

static void queue_edge(uint8_t line, bool level, uint32_t ticks) {
    static uint8_t seq;
    queue((Report){EDGE, .edge = {seq++, line, level, ticks}});
}

static void send_reports(void) {
    while (reports_out != reports_in) {
        Report report;
        ATOMICALLY { report = reports[reports_out++ % REPORTS]; }
        send(report.kind, &report.pulsed, sizeof report.pulsed); /* both kinds have seven bytes */
    }
}

/* Stimulus and sync lines */

static volatile struct { bool scheduled; uint16_t pulse; uint32_t width, raised_at; } stimulus;
static uint32_t sync_raised_at;

static void raise_stimulus(void) { /* with interrupts off */
    PORTB |= STIMULUS_PIN;
    stimulus.scheduled = false;
    queue_edge(STIMULUS, true, stimulus.raised_at = now());
}

static void lower_stimulus(void) {
    ATOMICALLY {
        if (PORTB & STIMULUS_PIN) {
            PORTB &= ~STIMULUS_PIN;
            queue_edge(STIMULUS, false, now());
        }
    }
}

/* Pulse train */

static volatile struct {
    enum { IDLE, WAITING, ARMED, HIGH } phase;
    bool running;
    uint32_t period, next_at, last_at, fed_at;
    uint16_t trigger, flash, extra, next_pulse;
    uint8_t masks[MAX_PATTERNS], length, index;
} train = {.length = 1};

static inline void light(uint8_t mask) {
    PORTC = mask & LED_PINS_C;
    PORTD = (PORTD & ~LED_PINS_D) | (mask & LED_PINS_D);
}

static void plan(void) { /* with interrupts off */
    uint32_t ticks = now();
    PORTB &= ~TRIGGER_PIN;
    TCCR1A = DISCONNECTED;
    if (!train.running) {
        train.phase = IDLE;
    } else if (train.next_at - ticks > 0xC000) { /* beyond the 16-bit compare: look again on the way */
        OCR1A = ticks + 0x8000;
        train.phase = WAITING;
    } else {
        OCR1A = train.next_at;
        TCCR1A = SET_ON_MATCH;
        train.phase = ARMED;
    }
}

/* Both compare units also match once in every lap of the timer, so each handler checks the time. */
ISR(TIMER1_COMPA_vect) {
    if (train.phase == WAITING || (train.phase == HIGH && since(train.last_at) >= train.trigger)) plan();
    if (train.phase != ARMED || since(train.next_at) < 0) return;
    uint32_t at = train.last_at = train.next_at;
    uint8_t leds = (int32_t)(at - train.fed_at) < DARK_AFTER_TICKS ? train.masks[train.index] : 0;
    light(leds);
    PORTB |= TRIGGER_PIN;
    TCCR1A = TOGGLE_ON_MATCH;
    OCR1A = at + train.trigger;
    OCR1B = at + train.flash;
    train.phase = HIGH;
    if (stimulus.scheduled && stimulus.pulse == train.next_pulse) raise_stimulus();
    queue((Report){PULSED, .pulsed = {train.next_pulse++, at, leds}});
    if (++train.index >= train.length) train.index = 0;
    train.next_at = at + train.period + train.extra;
    train.extra = 0;
}

static void end_flash(void) { /* with interrupts off */
    if (now() - train.last_at >= train.flash) light(0);
}

ISR(TIMER1_COMPB_vect) { end_flash(); }

/* A pulse that has begun, or is about to, runs its course and is reported. */
static void halt(void) {
    ATOMICALLY {
        train.running = stimulus.scheduled = false;
        train.masks[0] = train.index = 0;
        train.length = 1;
        if (train.phase == WAITING || (train.phase == ARMED && since(train.next_at) < -200)) {
            TCCR1A = DISCONNECTED;
            train.phase = IDLE;
        }
    }
    while (train.phase != IDLE) {}
    send_reports();
}

static bool allowed(uint32_t period, uint16_t trigger, uint16_t flash) {
    uint16_t longest = period / 4 < MAX_FLASH_TICKS ? period / 4 : MAX_FLASH_TICKS;
    return period >= MIN_PERIOD_TICKS && period <= MAX_PERIOD_TICKS && trigger >= MIN_WIDTH_TICKS &&
           trigger <= longest && flash >= MIN_WIDTH_TICKS && flash <= longest;
}

/* Inputs. The first edge is stamped at once, and bounces within the hold-off are not reported. */

static const int32_t HOLD_OFF_TICKS[] = {10000, 4000};
static volatile struct { bool level; uint32_t at; } inputs[2];

static void input_changed(uint8_t n) { /* with interrupts off */
    inputs[n].level = !inputs[n].level;
    queue_edge(BUTTON + n, inputs[n].level, inputs[n].at = now());
    EIMSK &= ~_BV(n);
}

ISR(INT0_vect) { if (!(PIND & INPUT_PIN(0)) != inputs[0].level) input_changed(0); }
ISR(INT1_vect) { if (!(PIND & INPUT_PIN(1)) != inputs[1].level) input_changed(1); }

static void listen_again(uint8_t n) {
    ATOMICALLY {
        if (!(EIMSK & _BV(n)) && since(inputs[n].at) > HOLD_OFF_TICKS[n]) {
            EIMSK |= _BV(n);
            if (!(PIND & INPUT_PIN(n)) != inputs[n].level) input_changed(n);
        }
    }
}

/* Commands */

static uint8_t obey_raise(const Command *command) { /* with interrupts off */
    if (command->raise.width < MIN_WIDTH_TICKS || command->raise.width > MAX_FIRE_TICKS) return OUT_OF_RANGE;
    if ((PORTB & STIMULUS_PIN) || stimulus.scheduled) return WRONG_STATE;
    if (command->raise.at_pulse && !train.running) return WRONG_STATE;
    if (command->raise.at_pulse && (int16_t)(command->raise.pulse - train.next_pulse) < 0) return TOO_LATE;
    stimulus.width = command->raise.width;
    stimulus.pulse = command->raise.pulse;
    stimulus.scheduled = true;
    if (!command->raise.at_pulse) raise_stimulus();
    return OK;
}

static uint8_t obey(const Command *command) { /* with interrupts off */
    switch (command->kind) {
    case RUN:
        if (!allowed(command->run.period, command->run.trigger, command->run.flash)) return OUT_OF_RANGE;
        if (train.running) return WRONG_STATE;
        train.period = command->run.period;
        train.trigger = command->run.trigger;
        train.flash = command->run.flash;
        train.extra = 0;
        train.fed_at = now();
        train.next_at = train.fed_at + FIRST_PULSE_TICKS;
        train.running = true;
        plan();
        return OK;
    case PACE:
        if (!train.running) return WRONG_STATE;
        if (!allowed(command->pace.period, train.trigger, train.flash)) return OUT_OF_RANGE;
        train.period = command->pace.period;
        train.extra = command->pace.extra;
        return OK;
    case LIGHT:
        if (!train.running) return WRONG_STATE;
        if (command->light.length < 1 || command->light.length > MAX_PATTERNS) return OUT_OF_RANGE;
        for (uint8_t i = 0; i < MAX_PATTERNS; i++) train.masks[i] = command->light.masks[i];
        train.length = command->light.length;
        train.index = 0;
        return OK;
    case RAISE:
        return obey_raise(command);
    default:
        return OK;
    }
}

static void answer(const Command *command) {
    static struct { uint8_t id, status; } ack;
    if (command->kind == PING) {
        struct { uint8_t id; uint32_t ticks; uint8_t running; uint16_t next_pulse; } pong = {.id = command->id};
        ATOMICALLY {
            if (command->sync) PORTB |= SYNC_PIN;
            pong.ticks = train.fed_at = sync_raised_at = now();
            pong.running = train.running;
            pong.next_pulse = train.next_pulse;
        }
        send(PONG, &pong, sizeof pong);
    } else if (command->kind == HELLO) {
        halt();
        lower_stimulus();
        ack.id = 0;
        ack.status = OK;
        send(IDENTITY, (uint8_t[]){VERSION, false}, 2);
    } else {
        if (command->id != ack.id) {
            ack.id = command->id;
            if (command->kind == HALT) halt();
            ATOMICALLY { ack.status = obey(command); }
        }
        send(ACK, &ack, sizeof ack);
    }
}

/* Adds a byte to the packet so far. After damage it finds its place again, one byte at a time. */
static void parse(uint8_t byte) {
    static union { Command command; uint8_t bytes[sizeof(Command)]; } packet;
    static uint8_t filled;
    packet.bytes[filled++] = byte;
    while (filled >= 2) {
        uint8_t kind = packet.command.kind, used = 1;
        if (packet.command.start == START && kind >= PING && kind <= RAISE) {
            uint8_t end = 2 + FIELD_BYTES[kind];
            uint16_t crc = 0xFFFF;
            if (filled < end + 2) return;
            for (uint8_t i = 1; i < end; i++) crc = _crc_xmodem_update(crc, packet.bytes[i]);
            if (crc == (packet.bytes[end] | (uint16_t)packet.bytes[end + 1] << 8)) {
                answer(&packet.command);
                used = end + 2;
            }
        }
        memmove(packet.bytes, packet.bytes + used, filled -= used);
    }
}

static void keep_time(void) {
    bool abandoned, stimulus_over;
    ATOMICALLY { end_flash(); } /* a second guard, should its interrupt ever be missed */
    ATOMICALLY { abandoned = train.running && since(train.fed_at) > STOP_AFTER_TICKS; }
    ATOMICALLY { stimulus_over = (PORTB & STIMULUS_PIN) && now() - stimulus.raised_at >= stimulus.width; }
    if (abandoned) halt();
    if (stimulus_over) lower_stimulus();
    if (since(sync_raised_at) > SYNC_TICKS) PORTB &= ~SYNC_PIN;
    listen_again(0);
    listen_again(1);
}

int main(void) {
    MCUSR = 0;
    wdt_enable(WDTO_120MS); /* a reset lets go of every pin, and the pull-downs keep the LEDs dark */
    DDRB = TRIGGER_PIN | STIMULUS_PIN | SYNC_PIN;
    DDRC = LED_PINS_C;
    DDRD = LED_PINS_D;
    PORTD = INPUT_PIN(0) | INPUT_PIN(1);
    EICRA = _BV(ISC00) | _BV(ISC10); /* on any change */
    UCSR0A = _BV(U2X0);
    UBRR0 = 3; /* 500,000 baud */
    UCSR0B = _BV(RXEN0) | _BV(TXEN0) | _BV(RXCIE0);
    TCCR1B = _BV(CS11);
    TIMSK1 = _BV(TOIE1) | _BV(OCIE1A) | _BV(OCIE1B);
    sei();
    send(IDENTITY, (uint8_t[]){VERSION, true}, 2);
    for (;;) {
        wdt_reset();
        for (uint8_t n = sizeof(Command); n && received_out != received_in; n--) parse(received[received_out++]);
        send_reports();
        keep_time();
    }
}
