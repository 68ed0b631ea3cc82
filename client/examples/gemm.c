/* Multiplies two matrices on a kiln daemon: cc gemm.c $(pkg-config --cflags --libs kiln) */
#include <kiln.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kiln_status status) {
    if (status != KILN_OK) {
        fprintf(stderr, "%s: %s\n", kiln_status_name(status), kiln_last_error());
        exit(1);
    }
}

int main(void) {
    kiln_client *client;
    kiln_buffer *buffer;
    check(kiln_connect(NULL, &client));
    check(kiln_shared_create(client, 16 * sizeof(float), &buffer));
    float *data = kiln_buffer_data(buffer);
    for (int i = 0; i < 12; i++)
        data[i] = (float)i + 1;

    kiln_tensor a = kiln_matrix(buffer, 0, KILN_F32, 2, 3);                 /* 1 to 6 */
    kiln_tensor b = kiln_matrix(buffer, 6 * sizeof(float), KILN_F32, 3, 2); /* 7 to 12 */
    kiln_tensor out = kiln_matrix(buffer, 12 * sizeof(float), KILN_F32, 2, 2);
    check(kiln_gemm(client, &a, &b, &out, NULL, NULL));

    printf("%g %g\n%g %g\n", data[12], data[13], data[14], data[15]);
    kiln_disconnect(client);
    return 0;
}
