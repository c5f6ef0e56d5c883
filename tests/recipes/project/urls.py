import views
import webhooks
from django.urls import path

urlpatterns = [path("buy/<sku>", views.buy), path("paid", webhooks.paid)]
