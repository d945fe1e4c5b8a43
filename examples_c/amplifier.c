/* amplifier IN.wav OUT.wav BLOCK
 *
 * Puts a WAV file through a model of an overdriven amplifier, BLOCK frames at a time, as an audio host would. The model
 * is a stack of dilated convolutions on whole sequences, and the library keeps its past from block to block. OUT has
 * 32-bit floats. Run it in the project's root. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graphstate.h"

enum { PCM = 1, FLOAT = 3, EXTENSIBLE = 0xFFFE };
/* The offsets of the fields in a format chunk, and its size without and with the extension. */
enum { TAG = 0, CHANNELS = 2, RATE = 4, BYTE_RATE = 8, FRAME_BYTES = 12, BITS = 14, VALID_BITS = 18, SUBFORMAT = 24 };
enum { PLAIN_SIZE = 18, EXTENDED_SIZE = 40 };

typedef struct {
    FILE *file;
    unsigned char format[EXTENDED_SIZE];
    int is_extensible, encoding, channels, width;
    int64_t frames_left; /* It is negative if the samples go on to the end of the file. */
} wav;

static void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("amplifier: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static void check(gs_status status) {
    if (status != GS_OK) fail("%s", gs_last_error());
}

/* A WAV file's numbers are little-endian. */
static uint32_t get(const unsigned char *bytes, int width) {
    uint32_t number = 0;
    while (width--) number = number << 8 | bytes[width];
    return number;
}

static void put(unsigned char *bytes, int width, uint32_t number) {
    for (int i = 0; i < width; i++) bytes[i] = (unsigned char)(number >> 8 * i);
}

static void write_number(FILE *file, uint32_t number) {
    unsigned char bytes[4];
    put(bytes, 4, number);
    fwrite(bytes, 1, 4, file);
}

static void read_format(wav *in) {
    static const char *const names[] = {[PCM] = "PCM",  [2] = "ADPCM",  [FLOAT] = "float", [6] = "A-law",
                                        [7] = "mu-law", [17] = "ADPCM", [49] = "GSM",      [85] = "MP3"};
    int bits = (int)get(in->format + BITS, 2);
    in->is_extensible = get(in->format + TAG, 2) == EXTENSIBLE;
    in->encoding = (int)get(in->format + (in->is_extensible ? SUBFORMAT : TAG), 2);
    in->channels = (int)get(in->format + CHANNELS, 2);
    in->width = (bits + 7) / 8;
    if (in->channels == 0) fail("the input gives no format before its samples");
    if (in->encoding == PCM ? in->width < 2 || in->width > 4 : in->encoding != FLOAT || bits != 32) {
        const char *name = in->encoding < (int)(sizeof names / sizeof *names) ? names[in->encoding] : NULL;
        fail("the input is %d-bit %s (format %d); save it as 16, 24 or 32-bit PCM, or as 32-bit float", bits,
             name ? name : "compressed audio", in->encoding);
    }
    if ((int)get(in->format + FRAME_BYTES, 2) != in->channels * in->width)
        fail("the input's frame size does not fit its channels and bits");
    if (in->channels > UINT16_MAX / 4) fail("a WAV file of floats cannot hold %d channels", in->channels);
}

/* Reads up to the first sample, past any chunks of other kinds. */
static wav open_wav(const char *path) {
    wav in = {.file = fopen(path, "rb")};
    unsigned char head[12] = {0};
    if (!in.file) fail("%s cannot be opened", path);
    if (fread(head, 1, 12, in.file) != 12 || memcmp(head + 8, "WAVE", 4)) fail("%s is not a WAV file", path);
    if (memcmp(head, "RIFF", 4)) fail("%s is a WAV file of the kind %.4s; save it as a plain one", path, (char *)head);
    int64_t rest = (int64_t)get(head + 4, 4) - 4;
    while (fread(head, 1, 8, in.file) == 8) {
        int64_t size = get(head + 4, 4), padded = size + size % 2;
        rest -= 8 + padded;
        if (!memcmp(head, "data", 4)) {
            read_format(&in);
            /* A program that wrote to a pipe, or was stopped, has left one of these sizes in place of the true one. */
            int is_open = size == UINT32_MAX || size == INT32_MAX || size == 0x7FFFF000 || (size == 0 && rest <= 0);
            in.frames_left = is_open ? -1 : size / (in.channels * in.width);
            return in;
        }
        int is_format = !memcmp(head, "fmt ", 4);
        for (int64_t i = 0, byte; i < padded && (byte = getc(in.file)) != EOF; i++)
            if (is_format && i < EXTENDED_SIZE) in.format[i] = (unsigned char)byte;
    }
    fail("%s ends before its samples begin", path);
    return in;
}

/* Reads up to `most` frames as the model takes them, one channel after another, and gives their count. */
static int64_t read_block(wav *in, int64_t most, unsigned char *bytes, float *samples) {
    if (in->frames_left >= 0 && in->frames_left < most) most = in->frames_left;
    int64_t frames = (int64_t)fread(bytes, (size_t)(in->channels * in->width), (size_t)most, in->file);
    if (ferror(in->file)) fail("the input cannot be read");
    if (in->frames_left >= 0 && frames < most) fail("the input ends before its last sample");
    in->frames_left -= frames;
    for (int64_t i = 0; i < frames * in->channels; i++) {
        uint32_t word = get(bytes + i * in->width, in->width) << (32 - 8 * in->width);
        float *sample = &samples[i % in->channels * frames + i / in->channels];
        if (in->encoding == FLOAT) memcpy(sample, &word, 4);
        else *sample = (float)(int32_t)word / 2147483648.0f;
    }
    return frames;
}

/* Interleaves an output of shape [channels, 1, frames], and gives the count of frames. */
static int64_t write_block(FILE *file, gs_view output) {
    int64_t channels = output.shape[0], frames = output.shape[2];
    for (int64_t i = 0; i < frames * channels; i++) {
        uint32_t word;
        memcpy(&word, (const float *)output.data + i % channels * frames + i / channels, 4);
        write_number(file, word);
    }
    return frames;
}

/* Writes the samples after a header that has the input's rate and channels. */
static void save_wav(const char *path, wav like, FILE *samples, int64_t frames) {
    uint32_t frame_bytes = 4 * (uint32_t)like.channels, format_size = like.is_extensible ? EXTENDED_SIZE : PLAIN_SIZE;
    int64_t data_size = frames * frame_bytes, riff_size = 20 + format_size + data_size;
    if (riff_size > UINT32_MAX) fail("the output would pass the 4 GiB that a WAV file can hold");
    if (fflush(samples) != 0 || ferror(samples)) fail("the temporary file cannot be written");
    put(like.format + (like.is_extensible ? SUBFORMAT : TAG), 2, FLOAT);
    put(like.format + BYTE_RATE, 4, get(like.format + RATE, 4) * frame_bytes);
    put(like.format + FRAME_BYTES, 2, frame_bytes);
    put(like.format + BITS, 4, 32 | (format_size - PLAIN_SIZE) << 16); /* The extension's size follows the bits. */
    put(like.format + VALID_BITS, 2, 32);

    FILE *file = fopen(path, "wb");
    if (!file) fail("%s cannot be created", path);
    fputs("RIFF", file);
    write_number(file, (uint32_t)riff_size);
    fputs("WAVEfmt ", file);
    write_number(file, format_size);
    fwrite(like.format, 1, format_size, file);
    fputs("data", file);
    write_number(file, (uint32_t)data_size);
    rewind(samples);
    for (int byte; (byte = getc(samples)) != EOF;) putc(byte, file);
    if (ferror(samples) || ferror(file) || fclose(file) != 0) fail("%s cannot be written", path);
}

/* A plan for blocks of up to `block` frames, whose channels are the model's batch. No run of it allocates. */
static gs_plan prepare(gs_state state, int64_t channels, int64_t block) {
    gs_plan plan;
    check(gs_import_file(state, "examples_c/models/amplifier.onnx"));
    check(gs_plan_create(state, &plan));
    check(gs_plan_feed(plan, "dry"));
    check(gs_plan_fetch(plan, "wet"));
    check(gs_plan_stream(plan, "dry", 2));

    int32_t allocation_free, axis;
    int64_t bytes, frames, fed, latency;
    gs_view greatest = {NULL, (int64_t[]){channels, 1, block}, 3, GS_FLOAT32};
    check(gs_plan_prepare_up_to(plan, &greatest, 1, &bytes, &allocation_free));
    check(gs_stream_timing(plan, 0, &axis, &frames, &fed, &latency));
    fprintf(stderr, "The latency is %lld frames; the plan takes %lld bytes.\n", (long long)latency, (long long)bytes);
    return plan;
}

int main(int argc, char **argv) {
    char *end = NULL;
    int64_t block = argc == 4 ? strtoll(argv[3], &end, 10) : 0;
    if (block < 1 || block > INT32_MAX || *end)
        fail("usage: amplifier IN.wav OUT.wav BLOCK, where BLOCK is a count of frames, from 1");

    wav in = open_wav(argv[1]);
    gs_state state;
    check(gs_state_create(&state));
    gs_plan plan = prepare(state, in.channels, block);
    unsigned char *bytes = calloc((size_t)block, (size_t)(in.channels * in.width));
    float *samples = calloc((size_t)block, (size_t)in.channels * sizeof *samples);
    if (!bytes || !samples) fail("there is no memory for a block of that size");
    /* OUT is opened last, so it may be IN, and an input that is refused leaves it alone. */
    FILE *wet = tmpfile();
    if (!wet) fail("no temporary file can be created");

    gs_view output;
    int64_t written = 0;
    for (int64_t frames = block; frames == block;) {
        frames = read_block(&in, block, bytes, samples);
        gs_view input = {samples, (int64_t[]){in.channels, 1, frames}, 3, GS_FLOAT32};
        check(gs_plan_run(plan, &input, 1, &output, 1));
        written += write_block(wet, output);
    }
    /* The model's last filter looks ahead, so the last frames have waited for the end. */
    check(gs_stream_finish(plan, &output, 1));
    written += write_block(wet, output);

    fclose(in.file);
    save_wav(argv[2], in, wet, written);
    fclose(wet);
    free(samples);
    free(bytes);
    check(gs_state_destroy(state));
    return EXIT_SUCCESS;
}
