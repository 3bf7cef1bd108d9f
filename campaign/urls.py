from anymail.webhooks.postmark import PostmarkTrackingWebhookView
from django.urls import include, path

urlpatterns = [
    path("webhooks/postmark", PostmarkTrackingWebhookView.as_view()),
    path("", include("django_idemmail.urls")),
]
