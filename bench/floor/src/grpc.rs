//! The floor over gRPC: hyper's HTTP/2, and a task-shaped answer with the request's part copied into it.

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    HeaderMap, Request,
    body::{Frame, Incoming},
    header::{HeaderName, HeaderValue},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::TcpListener;

use crate::{Error, ID, Reply, reply};

#[derive(Message)]
struct SendMessageRequest {
    #[prost(message, required, tag = 2)]
    message: Said,
}

#[derive(Message)]
struct Said {
    #[prost(bytes = "bytes", repeated, tag = 5)]
    parts: Vec<Bytes>,
}

#[derive(Message)]
struct SendMessageResponse {
    #[prost(message, required, tag = 1)]
    task: Task,
}

#[derive(Message)]
struct Task {
    #[prost(bytes = "bytes", tag = 1)]
    id: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    context_id: Bytes,
    #[prost(message, required, tag = 3)]
    status: Status,
    #[prost(message, required, tag = 4)]
    artifact: Artifact,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = 1)]
    state: i32,
}

#[derive(Message)]
struct Artifact {
    #[prost(bytes = "bytes", tag = 1)]
    artifact_id: Bytes,
    #[prost(bytes = "bytes", repeated, tag = 4)]
    parts: Vec<Bytes>,
}

async fn handle(request: Request<Incoming>) -> Result<Reply, Error> {
    let parts = SendMessageRequest::decode(request.into_body().collect().await?.to_bytes().slice(5..))?.message.parts;
    let artifact = Artifact { artifact_id: ID.into(), parts };
    let answer = SendMessageResponse {
        task: Task { id: ID.into(), context_id: ID.into(), status: Status { state: 3 }, artifact },
    };
    let mut frame = [&[0][..], &(answer.encoded_len() as u32).to_be_bytes()].concat();
    frame.reserve(answer.encoded_len());
    answer.encode(&mut frame)?;
    let status = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from_static("0"))]);
    let frames = [Frame::data(frame.into()), Frame::trailers(status)].map(Ok);
    Ok(reply("application/grpc", StreamBody::new(stream::iter(frames))))
}

pub async fn serve(listener: TcpListener) -> Result<(), Error> {
    loop {
        let (tcp, _) = listener.accept().await?;
        tcp.set_nodelay(true)?;
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(tcp), service_fn(handle)));
    }
}
