using System.ServiceModel.Channels;
using System.ServiceModel.MsmqIntegration;
using Msmq = System.Messaging;

namespace Waypost.Wcf.Formats;

/// <summary>Copies between a queued message and what <see cref="MsmqMessage{T}"/> shows of it.</summary>
internal static class IntegrationProperty
{
    public static MsmqIntegrationMessageProperty? In(Message message) =>
        message.Properties.TryGetValue(MsmqIntegrationMessageProperty.Name, out var property) ? property as MsmqIntegrationMessageProperty : null;

    /// <summary>Everything but the body.</summary>
    public static void Write(MsmqIntegrationMessageProperty property, QueuedMessage queued)
    {
        queued.Label = property.Label ?? queued.Label;
        queued.CorrelationId = property.CorrelationId ?? queued.CorrelationId;
        queued.Extension = property.Extension ?? queued.Extension;
        queued.AppSpecific = property.AppSpecific ?? queued.AppSpecific;
        queued.BodyType = property.BodyType ?? queued.BodyType;
        queued.TimeToReachQueue = property.TimeToReachQueue ?? queued.TimeToReachQueue;
        queued.Priority = (Messaging.MessagePriority?)property.Priority ?? queued.Priority;
        queued.AcknowledgeType = (Messaging.AcknowledgeTypes?)property.AcknowledgeType ?? queued.AcknowledgeType;
        queued.Wire.ReplyTo = property.ResponseQueue?.OriginalString;
        queued.Wire.AdminQueue = property.AdministrationQueue?.OriginalString;
    }

    public static MsmqIntegrationMessageProperty Read(QueuedMessage queued, object body)
    {
        var property = new MsmqIntegrationMessageProperty
        {
            Body = body,
            Label = queued.Label,
            CorrelationId = queued.CorrelationId,
            Extension = queued.Extension,
            AppSpecific = queued.AppSpecific,
            BodyType = queued.BodyType,
            Priority = (Msmq.MessagePriority)queued.Priority,
            AcknowledgeType = (Msmq.AcknowledgeTypes)queued.AcknowledgeType,
            ResponseQueue = UriOf(queued.ResponseQueue),
            AdministrationQueue = UriOf(queued.AdministrationQueue),
        };

        // Only WCF's own transport was meant to set these, so their setters are not public.
        void Set(string name, object? value) => typeof(MsmqIntegrationMessageProperty).GetProperty(name).SetValue(property, value);
        Set(nameof(property.Id), queued.Id);
        Set(nameof(property.SentTime), queued.SentTime);
        Set(nameof(property.ArrivedTime), queued.ArrivedTime);
        Set(nameof(property.DestinationQueue), UriOf(queued.DestinationQueue));
        Set(nameof(property.MessageType), (Msmq.MessageType)queued.MessageType);
        Set(nameof(property.Acknowledgment), (Msmq.Acknowledgment)queued.Acknowledgment);
        return property;
    }

    /// <summary>A service makes a client for the response queue, and WCF wants that address in the binding's scheme.</summary>
    private static Uri? UriOf(Messaging.MessageQueue? queue)
    {
        if (!Uri.TryCreate(queue?.Path, UriKind.Absolute, out var uri) || uri.Scheme != "net.msmq")
        {
            return uri;
        }

        var path = uri.AbsolutePath.Split(['/'], 3);
        return path.Length == 3 && path[1] == "private" ? new($@"msmq.formatname:DIRECT=OS:{uri.Host}\private$\{path[2]}") : uri;
    }
}
