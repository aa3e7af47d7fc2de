#include <stdio.h>

int main(void) {
    puts("hello from an admitted compile");
    return 0;
}
