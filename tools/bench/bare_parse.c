// The benchmark's yardstick: parses each line of a file with cJSON, and does nothing else.
#include <cJSON.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!file) {
        fputs("usage: bare_parse FILE\n", stderr);
        return 2;
    }
    char *line = NULL;
    size_t room = 0;
    int status = 0;
    while (getline(&line, &room, file) > 0) {
        cJSON *record = cJSON_Parse(line);
        status |= !record;
        cJSON_Delete(record);
    }
    free(line);
    fclose(file);
    return status;
}
