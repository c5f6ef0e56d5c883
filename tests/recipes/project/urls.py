import views
from django.urls import path

urlpatterns = [path("buy/<sku>", views.buy)]
