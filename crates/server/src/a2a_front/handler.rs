//! The methods of A2A 1.0.

use std::sync::Arc;

use a2a::{
    A2AError, AgentCard, CancelTaskRequest, DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest, GetTaskPushNotificationConfigRequest, GetTaskRequest,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse,
    ListTasksRequest, ListTasksResponse, SendMessageRequest, SendMessageResponse, StreamResponse,
    SubscribeToTaskRequest, Task, TaskPushNotificationConfig,
};
use a2a_server::{RequestHandler, ServiceParams};
use futures::stream::{BoxStream, StreamExt};

use super::follow::Until;
use super::service::Service;
use super::{Answer, listing};
use crate::team::{Caller, Front};

type Events = BoxStream<'static, Answer<StreamResponse>>;

pub(super) struct Handler(pub Arc<Service>);

impl Handler {
    fn caller(&self, params: &ServiceParams) -> Caller {
        let header = |name: &str| params.get(name)?.first().map(String::as_str);
        self.0.team.server.caller(Front::A2a, header)
    }
}

#[async_trait::async_trait]
impl RequestHandler for Handler {
    async fn send_message(
        &self,
        params: &ServiceParams,
        request: SendMessageRequest,
    ) -> Answer<SendMessageResponse> {
        let task = self.0.send(self.caller(params), request).await?;
        Ok(SendMessageResponse::Task(task))
    }

    async fn send_streaming_message(
        &self,
        params: &ServiceParams,
        request: SendMessageRequest,
    ) -> Answer<Events> {
        let followed = self.0.stream(self.caller(params), request).await?;
        Ok(followed.into_events(Until::Rest).map(Ok).boxed())
    }

    async fn get_task(&self, params: &ServiceParams, request: GetTaskRequest) -> Answer<Task> {
        self.0
            .get(self.caller(params), &request.id, request.history_length)
            .await
    }

    async fn list_tasks(
        &self,
        params: &ServiceParams,
        request: ListTasksRequest,
    ) -> Answer<ListTasksResponse> {
        listing::list(&self.0, &self.caller(params), request).await
    }

    async fn cancel_task(
        &self,
        params: &ServiceParams,
        request: CancelTaskRequest,
    ) -> Answer<Task> {
        self.0.cancel(self.caller(params), &request.id).await
    }

    async fn subscribe_to_task(
        &self,
        params: &ServiceParams,
        request: SubscribeToTaskRequest,
    ) -> Answer<Events> {
        let followed = self.0.subscribe(self.caller(params), &request.id).await?;
        Ok(followed.into_events(Until::End).map(Ok).boxed())
    }

    async fn create_push_config(
        &self,
        _: &ServiceParams,
        _: TaskPushNotificationConfig,
    ) -> Answer<TaskPushNotificationConfig> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_push_config(
        &self,
        _: &ServiceParams,
        _: GetTaskPushNotificationConfigRequest,
    ) -> Answer<TaskPushNotificationConfig> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn list_push_configs(
        &self,
        _: &ServiceParams,
        _: ListTaskPushNotificationConfigsRequest,
    ) -> Answer<ListTaskPushNotificationConfigsResponse> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn delete_push_config(
        &self,
        _: &ServiceParams,
        _: DeleteTaskPushNotificationConfigRequest,
    ) -> Answer<()> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_extended_agent_card(
        &self,
        _: &ServiceParams,
        _: GetExtendedAgentCardRequest,
    ) -> Answer<AgentCard> {
        Err(A2AError::unsupported_operation("there is no extended card"))
    }
}
