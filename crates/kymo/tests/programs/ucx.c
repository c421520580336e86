// A worker of UCX sends ten messages to itself.
#include <stdlib.h>
#include <ucp/api/ucp.h>

#include "tally.h"

static ucp_worker_h worker;

static void finish(void *request) {
    if (!UCS_PTR_IS_PTR(request)) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS) CALL(ucp_worker_progress, 0, worker);
    ucp_request_free(request);
}

int main(void) {
    ucp_config_t *config;
    ucp_context_h context;
    ucp_address_t *address;
    ucp_ep_h self;
    ucp_request_param_t plain = {0};
    size_t length;
    CALL(ucp_config_read, 0, NULL, NULL, &config);
    CALL(ucp_config_modify, 0, config, "TLS", "self");
    ucp_params_t tags = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    if (CALL(ucp_init_version, 0, UCP_API_MAJOR, UCP_API_MINOR, &tags, config, &context)) abort();
    CALL(ucp_worker_create, 0, context, &(ucp_worker_params_t){0}, &worker);
    CALL(ucp_worker_get_address, 0, worker, &address, &length);
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    if (CALL(ucp_ep_create, 0, worker, &peer, &self)) abort();
    for (long sent = 0, received; sent < 10; sent++) {
        void *request = CALL(ucp_tag_recv_nbx, 0, worker, &received, sizeof received, 5, -1, &plain);
        finish(CALL(ucp_tag_send_nbx, 0, self, &sent, sizeof sent, 5, &plain));
        finish(request);
        printf("%ld\n", received);
    }
    for (int i = 0; i < 1000; i++) CALL(ucp_worker_progress, 0, worker);
    finish(CALL(ucp_ep_close_nbx, 0, self, &plain));
    CALL(ucp_worker_destroy, 0, worker);
    CALL(ucp_cleanup, 0, context);
    store_tallies();
}
