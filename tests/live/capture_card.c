// A mock V4L2 capture card for LD_PRELOAD, which answers at /dev/video99. It tests our handling of
// FFmpeg's reader, and proves nothing about a real driver.
//
// CARD is "height field colorspace ycbcr_enc quantization frames multiplanar". After that many
// frames the card stalls until it is started again. Its frames are YUYV, 64 wide: the top field has
// one colour, and the bottom field is white.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { WIDTH = 64, BUFFERS = 32, SLOT = 1 << 18, PERIOD_US = 40000 };
static unsigned height, field, colorspace, encoding, quantization, frames, multiplanar;
static int memory = -1;  // its buffers. Each descriptor of the card is a copy of this one
static unsigned queue[BUFFERS], head, tail, sent;
static long started_us;

static long now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000L + time.tv_nsec / 1000;
}

static void fill(unsigned char *frame) {
  int is_stacked = field == V4L2_FIELD_SEQ_TB;
  int is_woven = field == V4L2_FIELD_INTERLACED;
  for (unsigned row = 0; row < height; row++) {
    int is_bottom = is_stacked ? row >= height / 2 : is_woven && row % 2;
    for (unsigned pair = 0; pair < WIDTH / 2; pair++)
      memcpy(frame + row * WIDTH * 2 + pair * 4, is_bottom ? "\xeb\x80\xeb\x80" : "\x64\x6e\x64\xbe", 4);
  }
}

static int open_card(int flags) {
  if (memory < 0) {
    sscanf(getenv("CARD"), "%u %u %u %u %u %u %u", &height, &field, &colorspace, &encoding,
           &quantization, &frames, &multiplanar);
    static unsigned char frame[SLOT];
    fill(frame);
    memory = memfd_create("card", 0);
    for (int i = 0; i < BUFFERS; i++)
      if (write(memory, frame, SLOT) != SLOT) abort();
  }
  char path[64];
  snprintf(path, sizeof path, "/proc/self/fd/%d", memory);
  return syscall(SYS_openat, AT_FDCWD, path, flags, 0);
}

int open(const char *path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  int mode = va_arg(arguments, int);
  va_end(arguments);
  if (!strcmp(path, "/dev/video99")) return open_card(flags);
  return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
int open64(const char *path, int flags, ...) __attribute__((alias("open")));

static int is_card(int descriptor) {
  struct stat ours, theirs;
  return memory >= 0 && !fstat(memory, &ours) && !fstat(descriptor, &theirs) &&
         ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static int fail(int cause) {
  errno = cause;
  return -1;
}

static int describe(struct v4l2_format *format) {
  unsigned size = WIDTH * 2 * height;
  if (V4L2_TYPE_IS_MULTIPLANAR(format->type) != multiplanar) return fail(EINVAL);
  if (multiplanar)
    format->fmt.pix_mp = (struct v4l2_pix_format_mplane){
        WIDTH, height, V4L2_PIX_FMT_YUYV, field, colorspace, {{size, WIDTH * 2}}, 1,
        .ycbcr_enc = encoding, .quantization = quantization};
  else
    format->fmt.pix = (struct v4l2_pix_format){
        WIDTH, height, V4L2_PIX_FMT_YUYV, field, WIDTH * 2, size, colorspace,
        V4L2_PIX_FMT_PRIV_MAGIC, .ycbcr_enc = encoding, .quantization = quantization};
  return 0;
}

static void locate(struct v4l2_buffer *buffer) {
  unsigned size = WIDTH * 2 * height;
  if (multiplanar) {
    buffer->length = 1;
    buffer->m.planes[0] = (struct v4l2_plane){size, size, {buffer->index * SLOT}};
  } else {
    buffer->bytesused = buffer->length = size;
    buffer->m.offset = buffer->index * SLOT;
  }
}

static int dequeue(int descriptor, struct v4l2_buffer *buffer) {
  long due_us = started_us + sent * (long)PERIOD_US;
  while (sent >= frames || head == tail || now_us() < due_us) {
    if (fcntl(descriptor, F_GETFL) & O_NONBLOCK) return fail(EAGAIN);
    usleep(1000);
  }
  sent++;
  buffer->index = queue[head++ % BUFFERS];
  buffer->timestamp = (struct timeval){due_us / 1000000, due_us % 1000000};
  locate(buffer);
  return 0;
}

int ioctl(int descriptor, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void *argument = va_arg(arguments, void *);
  va_end(arguments);
  if (!is_card(descriptor)) return syscall(SYS_ioctl, descriptor, request, argument);
  switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
      *(struct v4l2_capability *)argument = (struct v4l2_capability){
          .capabilities = V4L2_CAP_STREAMING |
                          (multiplanar ? V4L2_CAP_VIDEO_CAPTURE_MPLANE : V4L2_CAP_VIDEO_CAPTURE)};
      return 0;
    case VIDIOC_G_INPUT:
      *(int *)argument = 0;
      return 0;
    case VIDIOC_G_FMT:
    case VIDIOC_S_FMT:
      return describe(argument);
    case VIDIOC_G_PARM:
      ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, 25};
      return 0;
    case VIDIOC_REQBUFS:
      ((struct v4l2_requestbuffers *)argument)->count = BUFFERS;
      head = tail = 0;
      return 0;
    case VIDIOC_QUERYBUF:
      locate(argument);
      return 0;
    case VIDIOC_QBUF:
      queue[tail++ % BUFFERS] = ((struct v4l2_buffer *)argument)->index;
      return 0;
    case VIDIOC_DQBUF:
      return dequeue(descriptor, argument);
    case VIDIOC_STREAMON:
      started_us = now_us();
      sent = 0;
      return 0;
    case VIDIOC_ENUMINPUT:
    case VIDIOC_S_INPUT:
    case VIDIOC_STREAMOFF:
      return 0;
    default:
      return fail(ENOTTY);
  }
}
