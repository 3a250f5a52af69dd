using System.Runtime.InteropServices;
using System.Runtime.Serialization;
using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

[Serializable]
public class MessageQueueException : ExternalException
{
    internal MessageQueueException(MessageQueueErrorCode code, string message, Exception? cause = null)
        : base(message, cause) => HResult = (int)code;

    protected MessageQueueException(SerializationInfo info, StreamingContext context)
        : base(info, context) => NodeCode = info.GetString(nameof(NodeCode));

    public MessageQueueErrorCode MessageQueueErrorCode => (MessageQueueErrorCode)HResult;

    /// <summary>The node's own code, such as <c>queue_full</c>. Null if the node did not refuse.</summary>
    public string? NodeCode { get; private set; }

    /// <summary>The node is away, restarting or busy.</summary>
    internal bool MayPass => MessageQueueErrorCode == MessageQueueErrorCode.ServiceNotAvailable;

    /// <summary>Nothing was stored.</summary>
    internal bool IsRefusal => !MayPass && NodeCode != "session_expired";

    public override void GetObjectData(SerializationInfo info, StreamingContext context)
    {
        base.GetObjectData(info, context);
        info.AddValue(nameof(NodeCode), NodeCode);
    }

    internal static MessageQueueException Away(string message, Exception? cause = null) =>
        new(MessageQueueErrorCode.ServiceNotAvailable, message, cause);

    internal static MessageQueueException Of(Problem problem) =>
        new(CodeOf(problem.Code), problem.Detail) { NodeCode = problem.Code };

    internal MessageQueueException As(MessageQueueErrorCode code) => new(code, Message) { NodeCode = NodeCode };

    private static MessageQueueErrorCode CodeOf(string code) => code switch
    {
        "invalid" => MessageQueueErrorCode.InvalidParameter,
        "bad_address" => MessageQueueErrorCode.IllegalQueuePathName,
        "queue_not_found" => MessageQueueErrorCode.QueueNotFound,
        "queue_exists" => MessageQueueErrorCode.QueueExists,
        "queue_full" or "too_large" or "disk_full" => MessageQueueErrorCode.InsufficientResources,
        "lease_lost" => MessageQueueErrorCode.MessageAlreadyReceived,
        "not_found" => MessageQueueErrorCode.MessageNotFound,
        "forbidden" or "unauthorized" => MessageQueueErrorCode.AccessDenied,
        "unreachable" => MessageQueueErrorCode.RemoteMachineNotAvailable,
        "store_failed" or "busy" => MessageQueueErrorCode.ServiceNotAvailable,
        "queue_faulted" => MessageQueueErrorCode.QueueNotAvailable,
        _ => MessageQueueErrorCode.Generic,
    };
}
