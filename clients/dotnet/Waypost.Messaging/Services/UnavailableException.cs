using System.Runtime.Serialization;

namespace Waypost.ServiceModel;

/// <summary>
/// Thrown by a handler when something that it needs is down. The call goes back to its queue uncharged, the
/// endpoint pauses, and <c>waypost status</c> shows the message. It also counts as an inner exception.
/// </summary>
[Serializable]
public sealed class UnavailableException : Exception
{
    public UnavailableException(string message, Exception? cause = null)
        : base(message, cause)
    {
    }

    private UnavailableException(SerializationInfo info, StreamingContext context)
        : base(info, context)
    {
    }

    /// <summary>The first among <paramref name="error"/> and its inner exceptions.</summary>
    internal static UnavailableException? In(Exception? error) => error is null ? null : error as UnavailableException ?? In(error.InnerException);
}
