using System.ServiceModel;
using System.ServiceModel.Channels;
using System.ServiceModel.Description;

namespace Waypost.Wcf.Formats;

/// <summary>How a binding keeps a WCF message in a queue.</summary>
internal interface IMessageFormat
{
    MessageVersion Version { get; }

    void Write(Message message, EndpointAddress to, QueuedMessage queued);

    /// <summary>Throws a <see cref="Library.PoisonException"/> for a body that is not in this format.</summary>
    Message Read(QueuedMessage queued, IReadOnlyList<OperationDescription> operations);
}
