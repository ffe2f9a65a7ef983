/* Reads handwritten digits through the C API. Usage: digits MODEL.gvn SAMPLES.txt
   A line of the samples is a label and 64 cells. */
#include <graven/lite.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kSide = 8, kCells = kSide * kSide, kClasses = 10, kMostSamples = 10, kTimedRuns = 200 };

static void check(graven_status status) {
  if (status == GRAVEN_OK) return;
  fprintf(stderr, "%s\n", graven_last_error());
  exit(1);
}

static int read_samples(const char* path, int labels[], float images[][kCells]) {
  FILE* file = fopen(path, "r");
  if (file == NULL) {
    perror(path);
    exit(1);
  }
  int count = 0;
  while (count < kMostSamples && fscanf(file, "%d", &labels[count]) == 1) {
    int cell = 0;
    while (cell < kCells && fscanf(file, "%f", &images[count][cell]) == 1) ++cell;
    if (cell == kCells) ++count;
  }
  fclose(file);
  return count;
}

static void draw(float images[][kCells], int count) {
  for (int row = 0; row < kSide; ++row) {
    printf("%-8s", "");
    for (int sample = 0; sample < count; ++sample) {
      for (int column = 0; column < kSide; ++column) {
        const float ink = images[sample][row * kSide + column];
        putchar(ink > 10 ? '#' : ink > 4 ? '+' : ' ');
      }
    }
    putchar('\n');
  }
}

static double microseconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL.gvn SAMPLES.txt\n", argv[0]);
    return 2;
  }
  int labels[kMostSamples];
  float images[kMostSamples][kCells];
  const int count = read_samples(argv[2], labels, images);

  graven_model* model = NULL;
  graven_context* context = NULL;
  check(graven_model_load(argv[1], NULL, &model));
  check(graven_context_create(model, &context));
  const int64_t shape[] = {count, 1, kSide, kSide};
  check(graven_context_set_input(context, "images", &(graven_tensor){GRAVEN_FLOAT32, 4, shape, images}));
  check(graven_context_run(context));
  graven_tensor output;
  check(graven_context_get_output(context, "probabilities", &output));

  draw(images, count);
  int right = 0;
  printf("%-8s", "answer");
  for (int sample = 0; sample < count; ++sample) {
    const float* probabilities = (const float*)output.data + sample * kClasses;
    int best = 0;
    for (int digit = 1; digit < kClasses; ++digit)
      best = probabilities[digit] > probabilities[best] ? digit : best;
    printf("%4d    ", best);
    right += best == labels[sample];
  }
  printf("\n%-8s", "label");
  for (int sample = 0; sample < count; ++sample) printf("%4d    ", labels[sample]);

  const double start = microseconds();
  for (int run = 0; run < kTimedRuns; ++run) check(graven_context_run(context));
  printf("\n\n%d of %d right; the batch takes %.0f microseconds\n", right, count,
         (microseconds() - start) / kTimedRuns);

  graven_context_free(context);
  graven_model_free(model);
  return 0;
}
