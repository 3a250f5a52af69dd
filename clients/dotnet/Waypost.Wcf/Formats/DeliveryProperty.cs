using System.Reflection;
using System.Runtime.Serialization;
using System.ServiceModel.Channels;

namespace Waypost.Wcf.Formats;

/// <summary>
/// Makes the <see cref="MsmqMessageProperty"/> from which services read a call's failed attempts, and why it is a dead
/// letter. The class has no public constructor, so its fields are set, which .NET Framework and Mono name differently.
/// </summary>
internal static class DeliveryProperty
{
    private static readonly Dictionary<string, FieldInfo> Fields =
        typeof(MsmqMessageProperty).GetFields(BindingFlags.Instance | BindingFlags.NonPublic).ToDictionary(field => field.Name);

    public static MsmqMessageProperty Of(QueuedMessage queued)
    {
        var property = (MsmqMessageProperty)FormatterServices.GetUninitializedObject(typeof(MsmqMessageProperty));
        void Set(string field, object value) => Fields[field].SetValue(property, value);
        var (failedAttempts, acknowledgment) = (Math.Max(0, queued.Attempts - 1), (int)queued.Acknowledgment);
        if (!Dispatch.WcfRuntime.IsMono)
        {
            Set("abortCount", failedAttempts);
            Set("acknowledge", acknowledgment);
            Set("messageId", queued.Id);
            return property;
        }

        Set("abort_count", failedAttempts);
        if (queued.Delivery.Class is not null)
        {
            var failure = Enum.IsDefined(typeof(DeliveryFailure), acknowledgment) ? (DeliveryFailure)acknowledgment : DeliveryFailure.Unknown;
            Set("failure", failure);
            Set("delivery_status", failure is DeliveryFailure.ReachQueueTimeout or DeliveryFailure.Unknown ? DeliveryStatus.InDoubt : DeliveryStatus.NotDelivered);
        }

        return property;
    }
}
