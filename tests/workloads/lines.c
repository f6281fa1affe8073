/* Statements of every kind, whose counts gcov also gives. It prints a sum of what they did. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int sum;

static int classify(int number) {
    if (number % 15 == 0)
        return 3;
    else if (number % 5 == 0 || number % 7 == 0)
        return 2;
    if (number < 0)
        abort();
    return number % 3 == 0 ? 1 : 0;
}

static void loops(int limit) {
    for (int i = 0; i < limit; i++) {
        if (i % 4 == 1)
            continue;
        if (i == 11)
            break;
        sum += i;
    }
    for (int i = 0; i < limit; i++) sum++;
    for (int i = 0; i < 3; i++) for (int j = 0; j < 4; j++) sum ^= j;
    int left = limit;
    while (left > 2)
        left -= 3;
    do {
        sum += left;
    } while (left-- > 0);
    if (limit & 1) sum++; else sum--;
}

static void choose(int number) {
    switch (number % 8) {
    case 0:
        sum += 1;
        /* fall through */
    case 1:
        sum += 2;
        break;
    case 2: sum += 3; break; case 3: sum += 4; break;
    case 4:
        sum += 5;
        break;
    case 5:
        sum += 7;
        break;
    default:
        sum += 6;
    }
}

static int fibonacci(int number) {
    if (number < 2) return number;
    return fibonacci(number - 1) + fibonacci(number - 2);
}

static void copies(int number) {
    struct { char bytes[1000]; } one = {{0}}, other;
    other = one;
    other.bytes[1] = number;
again:
    if (other.bytes[1]-- > 28)
        goto again;
    sum += other.bytes[1];
}

void never_called(void) {
    sum = 0;
}

static void finish(void) {
    printf("%d\n", sum);
    if (sum)
        exit(0);
    puts("nothing");
}

int main(int count, char **arguments) {
    for (int number = 0; number < 35; number++) {
        sum += classify(number);
        loops(number);
        choose(number);
        copies(number);
    }
    sum += fibonacci(10);
    finish();
    sum++;
    return 1;
}
