//! Every route, and the OpenAPI document that is made from them.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, ResponseBuilder, Schema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use waypost_api::{
    Address, Cursor, Host, LeaseId, MachineName, MessageId, Period, Priority, QueueName,
    QueueSettings, SessionId, Steer, Subqueue, limits,
};

use super::asker::Asker;
use super::draft::VerdictKind;
use super::problem::{Answer, PROBLEM_JSON, Problem, json, no_such_path};
use super::server::Server;
use super::{
    console, download, fleet, members, monitoring, network, orders, outages, queues, receiving,
    sending, tokens,
};

/// The largest commit, with its bodies in Base64.
const COMMIT_JSON_BYTES: usize = limits::COMMIT_BYTES / 2 * 3;
/// Enough for a contract, and for every list of ids or leases that the engine takes.
const OTHER_JSON_BYTES: usize = 2 << 20;

fn api() -> OpenApiRouter<Arc<Server>> {
    OpenApiRouter::with_openapi(Frame::openapi())
        .routes(routes!(sending::send, receiving::peek))
        .routes(routes!(sending::commit))
        .routes(routes!(sending::open_session))
        .routes(routes!(sending::close_session))
        .routes(routes!(sending::await_delivery))
        .routes(routes!(sending::await_finished))
        .routes(routes!(receiving::receive))
        .routes(routes!(receiving::settle))
        .routes(routes!(receiving::renew))
        .routes(routes!(receiving::trace))
        .routes(routes!(outages::list_outages))
        .routes(routes!(outages::report_outage, outages::end_outage))
        .routes(routes!(download::download))
        .routes(routes!(queues::list_queues, queues::create_queue))
        .routes(routes!(queues::show_queue, queues::change_queue, queues::delete_queue))
        .routes(routes!(queues::release_queue))
        .routes(routes!(queues::transfer))
        .routes(routes!(queues::read_contract, queues::publish_contract))
        .routes(routes!(network::read_address))
        .routes(routes!(network::list_outgoing))
        .routes(routes!(network::steer))
        .routes(routes!(network::list_peers))
        .routes(routes!(network::set_peer, network::remove_peer))
        .routes(routes!(network::set_terms))
        .routes(routes!(network::block_peer, network::unblock_peer))
        .routes(routes!(network::set_alias, network::remove_alias))
        .routes(routes!(network::list_groups))
        .routes(routes!(network::set_group, network::delete_group))
        .routes(routes!(network::ping))
        .routes(routes!(fleet::list_fleet))
        .routes(routes!(fleet::expect_machine))
        .routes(routes!(fleet::expect_group))
        .routes(routes!(orders::list_orders, orders::give_order))
        .routes(routes!(orders::show_order))
        .routes(routes!(orders::cancel_order))
        .routes(routes!(orders::status_there))
        .routes(routes!(orders::queues_there))
        .routes(routes!(orders::outgoing_there))
        .routes(routes!(orders::peers_there))
        .routes(routes!(members::revoke_keys))
        .routes(routes!(members::invite))
        .routes(routes!(members::join))
        .routes(routes!(tokens::list_tokens, tokens::create_token))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(tokens::who_am_i))
        .routes(routes!(monitoring::status))
        .routes(routes!(monitoring::dismiss_incidents))
        .routes(routes!(monitoring::metrics))
        .routes(routes!(monitoring::health))
}

/// The paths that pass the gate without a token. The console's sign-in checks its own ticket.
pub(super) fn is_open(path: &str) -> bool {
    matches!(path, "/" | "/healthz" | "/v1/console/sign-in") || path.starts_with("/console/")
}

pub(super) fn body_limit(path: &str, server: &Server) -> u64 {
    match path {
        "/v1/messages" => server.node.welcome().max_message_bytes,
        "/v1/commits" => COMMIT_JSON_BYTES as u64,
        _ => OTHER_JSON_BYTES as u64,
    }
}

#[derive(Clone)]
pub(super) struct Routes(TowerToHyperService<Router>);

impl Routes {
    pub(super) fn new(server: Arc<Server>) -> Self {
        let router = Router::from(api())
            .route("/openapi.json", get(document))
            .merge(console::routes())
            .fallback(async || no_such_path())
            .method_not_allowed_fallback(async || {
                Problem::invalid("this path takes another method; see the Allow header")
                    .with_status(StatusCode::METHOD_NOT_ALLOWED)
            });
        Self(TowerToHyperService::new(router.with_state(server)))
    }

    pub(super) async fn call(&self, request: Request) -> Response {
        let Ok(response) = self.0.call(request).await;
        response
    }
}

/// What the handlers do not say. The schemas are those that only parameters and errors use.
#[derive(OpenApi)]
#[openapi(
    info(
        title = "Waypost",
        description = "Durable store-and-forward queues between machines. A change is answered \
                       once it is on disk."
    ),
    security(("token" = [])),
    components(schemas(
        Problem, Address, Cursor, Host, LeaseId, MachineName, MessageId, Period, Priority,
        QueueName, SessionId, Steer, Subqueue, VerdictKind
    ))
)]
struct Frame;

pub(super) static DOCUMENT: LazyLock<utoipa::openapi::OpenApi> = LazyLock::new(|| {
    let mut document = api().into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", bearer);
    // The console fills its form for a new queue from this.
    if let Some(RefOr::T(Schema::Object(settings))) = components.schemas.get_mut("QueueSettings") {
        settings.default = Some(serde_json::json!(QueueSettings::default()));
    }
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new().content(PROBLEM_JSON, problem).build();
    let failures = [("4XX", "Refused; `code` says why"), ("5XX", "The node cannot do it now")];
    for item in document.paths.paths.values_mut() {
        let methods = [&mut item.get, &mut item.post, &mut item.put, &mut item.patch];
        for operation in methods.into_iter().chain([&mut item.delete]).flatten() {
            for (statuses, meaning) in failures {
                let mut response = problem.clone();
                response.description = meaning.into();
                operation.responses.responses.insert(statuses.into(), response.into());
            }
        }
    }
    document
});

async fn document(asker: Asker) -> Answer {
    asker.check_token().await?;
    json(&*DOCUMENT)
}
