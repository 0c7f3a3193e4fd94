from django.urls import path

from . import views

urlpatterns = [
    path("", views.start, name="start"),
    path("jobs/<int:job_id>", views.show, name="show"),
    path("jobs/<int:job_id>/cancel", views.cancel, name="cancel"),
]
